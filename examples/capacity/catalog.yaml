# Twelve replicas on your own clusters. The cloud takes those that do not fit, and gives them back. See docs/guides/capacity.md.
apiVersion: flotilla.dev/v1alpha1
kind: WebApp
metadata:
  name: catalog
spec:
  image: nginxinc/nginx-unprivileged:1.27
  resources:
    requests: {cpu: 500m}
  placement:
    selector: {matchLabels: {env: prod}}
    prefer:
      - selector: {matchLabels: {site: own}}
      - selector: {matchLabels: {site: cloud}}
    split: {totalReplicas: 12}
    failover: {after: 5m}
