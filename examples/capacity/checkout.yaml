# Up to 60 replicas over the production clusters. Each starts with a share that fits its size, and a busy one borrows
# what the others do not use. See docs/guides/capacity.md.
apiVersion: flotilla.dev/v1alpha1
kind: WebApp
metadata:
  name: checkout
spec:
  image: nginxinc/nginx-unprivileged:1.27
  resources:
    requests: {cpu: 100m}
  autoscaling: {enabled: true, minReplicas: 6, maxReplicas: 60, share: Demand}
  placement:
    selector: {matchLabels: {env: prod}}
    split: {totalReplicas: 6, weighBy: AllocatableCPU}
