# The demo's second app. It has a migration, a worker, a cron job and a delivered Secret, and its namespace's policy
# gives it a canary and an approval.
apiVersion: v1
kind: Namespace
metadata: {name: retail}
---
apiVersion: flotilla.dev/v1alpha1
kind: FleetPolicy
metadata: {name: retail}
spec:
  namespaces: {names: [retail]}
  defaults:
    placement: {all: true}
    rollout:
      stages:
        - {name: staging, selector: {matchLabels: {env: staging}}}
        - {name: production, approval: true}
  quota: {replicas: 20}
---
apiVersion: v1
kind: Secret
metadata:
  name: database
  namespace: retail
  labels: {flotilla.dev/deliver: "true"}
stringData: {PASSWORD: made-up}
---
apiVersion: flotilla.dev/v1alpha1
kind: WebApp
metadata: {name: store, namespace: retail}
spec:
  image: nginxinc/nginx-unprivileged:1.27
  envFrom: [{secretRef: {name: database}}]
  hooks:
    before: [{name: migrate, command: [/bin/sh, -c, echo migrated]}]
  workers: [{name: mailer}]
  cronJobs: [{name: digest, schedule: "0 6 * * *", per: Fleet, command: [/bin/sh, -c, echo sent]}]
