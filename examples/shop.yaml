# An app with custom ports and settings, on every production cluster.
apiVersion: flotilla.dev/v1alpha1
kind: WebApp
metadata:
  name: shop
spec:
  image: registry.example.com/shop:1.8.2
  replicas: 2
  ports:
    - {name: http, containerPort: 8080, appProtocol: http}
    - {name: metrics, containerPort: 9090}
  config:
    CURRENCY: EUR
    LOG_LEVEL: info
  env:
    - name: POD_NAME
      valueFrom:
        fieldRef: {fieldPath: metadata.name}
  placement:
    selector:
      matchLabels: {env: prod}
