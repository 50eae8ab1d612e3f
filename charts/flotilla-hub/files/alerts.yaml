groups:
  - name: flotilla
    rules:
      - alert: FlotillaNoLeader
        expr: (max(flotilla_hub_leader) or vector(0)) < 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No hub holds the Lease, so no change reaches the fleet.
          runbook: docs/reference/monitoring.md#flotillanoleader
      - alert: FlotillaFailoverPaused
        expr: max(flotilla_hub_failover_paused) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Over half of the fleet is unreachable, so no app fails over.
          runbook: docs/reference/monitoring.md#flotillafailoverpaused
      - alert: FlotillaClustersUnreachable
        expr: max(flotilla_hub_clusters{state="unreachable"}) > 0 unless max(flotilla_hub_failover_paused) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Some clusters are unreachable.
          runbook: docs/reference/monitoring.md#flotillaclustersunreachable
      - alert: FlotillaAppsStalled
        expr: max(flotilla_hub_apps{state="stalled"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some apps will not get Ready until someone acts.
          runbook: docs/reference/monitoring.md#flotillaappsstalled
      - alert: FlotillaRemovalsHeld
        expr: max(flotilla_hub_held_removals) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A change would take an app off many clusters, and waits for approval.
          runbook: docs/reference/monitoring.md#flotillaremovalsheld
      - alert: FlotillaCronJobsNotScheduled
        expr: max(flotilla_hub_cron_jobs{state!="scheduled"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some cron jobs are not known to be scheduled on any cluster.
          runbook: docs/reference/monitoring.md#flotillacronjobsnotscheduled
      - alert: FlotillaChecksWithoutReadings
        expr: max(flotilla_hub_checks{state=~"error|no_data"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A rollout waits for a check that gets no reading.
          runbook: docs/reference/monitoring.md#flotillacheckswithoutreadings
      - alert: FlotillaDnsNotPublished
        expr: max(flotilla_hub_dns_apps{state="failing"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Some apps have DNS records that are missing, incomplete or out of date.
          runbook: docs/reference/monitoring.md#flotilladnsnotpublished
      - alert: FlotillaRolledBack
        expr: sum(increase(flotilla_hub_rollbacks_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A release was rolled back.
          runbook: docs/reference/monitoring.md#flotillarolledback
      - alert: FlotillaFailedOver
        expr: sum(increase(flotilla_hub_failovers_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: An app has moved off an unreachable cluster.
          runbook: docs/reference/monitoring.md#flotillafailedover
      - alert: FlotillaNotificationsLost
        expr: sum(increase(flotilla_hub_notifications_total{outcome!="sent"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Some messages did not reach a policy's notification target.
          runbook: docs/reference/monitoring.md#flotillanotificationslost
      - alert: FlotillaHubOverloaded
        expr: max(flotilla_hub_queue_depth{queue="apps"}) > 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The hub is not keeping up, so status is late.
          runbook: docs/reference/monitoring.md#flotillahuboverloaded
      - alert: FlotillaApiErrors
        expr: sum(rate(flotilla_hub_api_errors_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The hub's calls to its API server keep failing.
          runbook: docs/reference/monitoring.md#flotillaapierrors
      - alert: FlotillaCaExpiring
        expr: max(flotilla_hub_ca_expiry_timestamp_seconds > 0) - time() < 14 * 86400
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The fleet's CA expires within two weeks.
          runbook: docs/reference/monitoring.md#flotillacaexpiring
