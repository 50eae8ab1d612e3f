apiVersion: flotilla.dev/v1alpha1
kind: WebApp
metadata: {name: shop, namespace: team-a}
spec:
  image: nginxinc/nginx-unprivileged:1.27
