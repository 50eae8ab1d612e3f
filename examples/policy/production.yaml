# The rules for every WebApp in the namespace team-a. docs/guides/policy.md walks through them.
apiVersion: flotilla.dev/v1alpha1
kind: FleetPolicy
metadata: {name: production}
spec:
  namespaces: {names: [team-a]}
  defaults:
    placement: {all: true}
  enforce:
    rollout:
      stages:
        - {name: canary, selector: {matchLabels: {ring: canary}}, soak: 10m}
        - {name: everywhere, approval: true}
      checks:
        - name: errors
          query: sum(rate(http_errors_total{namespace="team-a"}[1m]))
          max: 0.5
          delay: 1m
          interval: 30s
  quota: {apps: 10, replicas: 20}
  notify:
    - {secretName: team-a-chat, format: Slack}
