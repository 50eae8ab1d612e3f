# A worker with no port, and so no Service, on one named cluster. Deleting the WebApp leaves it running.
apiVersion: flotilla.dev/v1alpha1
kind: WebApp
metadata:
  name: worker
spec:
  image: registry.example.com/worker:3
  ports: []
  placement:
    clusters: [fra-1]
  deletionPolicy: Keep
