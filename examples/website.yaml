# A site with a config file, a delivered Secret, a sidecar, an Ingress and an override for some clusters.
apiVersion: v1
kind: Secret
metadata:
  name: website
  labels: {flotilla.dev/deliver: "true"}
stringData:
  api-key: change-me
---
apiVersion: flotilla.dev/v1alpha1
kind: WebApp
metadata:
  name: website
spec:
  image: nginxinc/nginx-unprivileged:1.27
  resources:
    requests: {cpu: 0.1, memory: 32Mi}
  files:
    /usr/share/nginx/html/index.html: Hello from $(cluster.name)
  env:
    - name: API_KEY
      valueFrom:
        secretKeyRef: {name: website, key: api-key}
  podSpec:
    containers:
      - name: exporter
        image: registry.example.com/exporter:2
        # The autoscaler can work out CPU utilization only if every container requests CPU.
        resources:
          requests: {cpu: 10m, memory: 16Mi}
  ingress:
    enabled: true
    hosts: ["$(cluster.name).example.com"]
  autoscaling: {enabled: true, minReplicas: 2, maxReplicas: 10}
  disruptionBudget: {maxUnavailable: 1}
  placement: {all: true}
  overrides:
    - selector:
        matchLabels: {region: cn}
      registry: mirror.example.cn
