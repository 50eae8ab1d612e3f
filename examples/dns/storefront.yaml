# An app on two clusters, whose DNS name follows it through a drain or a failover. See docs/guides/dns.md for the setup.
apiVersion: flotilla.dev/v1alpha1
kind: WebApp
metadata:
  name: storefront
spec:
  image: nginxinc/nginx-unprivileged:1.27
  ingress:
    enabled: true
    hosts: [store.example.com]
  dns:
    hosts: [store.example.com]
  placement:
    all: true
    count: 2
    failover: {after: 5m}
