images:
  - {group: flotilla.dev, kind: WebApp, path: spec/image}
  - {group: flotilla.dev, kind: WebApp, path: spec/overrides/image}
  - {group: flotilla.dev, kind: WebApp, path: spec/workers/image}
  - {group: flotilla.dev, kind: WebApp, path: spec/cronJobs/image}
  - {group: flotilla.dev, kind: WebApp, path: spec/hooks/before/image}
  - {group: flotilla.dev, kind: WebApp, path: spec/hooks/after/image}
  - {group: flotilla.dev, kind: WebApp, path: spec/overrides/workers/image}
  - {group: flotilla.dev, kind: WebApp, path: spec/overrides/cronJobs/image}
