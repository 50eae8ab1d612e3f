# The smallest WebApp. It runs on every cluster labelled flotilla.dev/default=true.
apiVersion: flotilla.dev/v1alpha1
kind: WebApp
metadata:
  name: hello
spec:
  image: nginxinc/nginx-unprivileged:1.27
  replicas: 3
