# A whole app: a web process, a worker, a nightly job on one cluster of the fleet, and an HTTP cache with its own
# volume. Each member needs a default StorageClass. Deleting the WebApp leaves the claim in place.
apiVersion: flotilla.dev/v1alpha1
kind: WebApp
metadata:
  name: forum
spec:
  image: nginxinc/nginx-unprivileged:1.27
  containerName: web
  config:
    SITE: forum on $(cluster.name)
  placement:
    selector:
      matchLabels: {flotilla.dev/default: "true"}

  # These take the app's image and config. The commands stand in for your own.
  workers:
    - name: mailer
      command: [sh, -c, 'trap exit TERM; while :; do echo "Sending the mail of $SITE"; sleep 60 & wait; done']
  cronJobs:
    - name: digest
      schedule: "0 3 * * *"
      per: Fleet
      concurrencyPolicy: Forbid
      command: [sh, -c, 'echo "Writing the digest of $SITE"']

  # For a field that the WebApp has no name for.
  patches:
    - {kind: Service, name: forum, patch: {spec: {ipFamilyPolicy: PreferDualStack}}}

  objects:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: forum-cache}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}

    - apiVersion: v1
      kind: ConfigMap
      metadata: {name: forum-cache}
      data:
        default.conf: |
          proxy_cache_path /cache/pages keys_zone=pages:10m max_size=900m;
          server {
            listen 8080;
            location / {
              proxy_pass http://forum:8080;
              proxy_cache pages;
              proxy_cache_valid 200 1m;
            }
          }

    - apiVersion: apps/v1
      kind: StatefulSet
      metadata: {name: forum-cache}
      spec:
        serviceName: forum-cache
        selector:
          matchLabels: {app.kubernetes.io/name: forum-cache}
        template:
          metadata:
            labels: {app.kubernetes.io/name: forum-cache}
          spec:
            securityContext: {fsGroup: 101}
            containers:
              - name: cache
                image: nginxinc/nginx-unprivileged:1.27
                readinessProbe:
                  tcpSocket: {port: 8080}
                volumeMounts:
                  - {name: pages, mountPath: /cache}
                  - {name: config, mountPath: /etc/nginx/conf.d}
            volumes:
              - {name: pages, persistentVolumeClaim: {claimName: forum-cache}}
              - {name: config, configMap: {name: forum-cache}}

    - apiVersion: v1
      kind: Service
      metadata: {name: forum-cache}
      spec:
        selector: {app.kubernetes.io/name: forum-cache}
        ports:
          - {name: cache, port: 8080}

    # Only the cache and Prometheus may reach the web process.
    - apiVersion: networking.k8s.io/v1
      kind: NetworkPolicy
      metadata: {name: forum}
      spec:
        podSelector:
          matchLabels: {flotilla.dev/app: forum}
        ingress:
          - from:
              - podSelector:
                  matchLabels: {app.kubernetes.io/name: forum-cache}
              - namespaceSelector:
                  matchLabels: {kubernetes.io/metadata.name: monitoring}

    # A member without the Prometheus Operator skips this, and the status says so.
    - apiVersion: monitoring.coreos.com/v1
      kind: ServiceMonitor
      metadata:
        name: forum
        annotations: {flotilla.dev/optional: "true"}
      spec:
        selector:
          matchLabels: {flotilla.dev/app: forum}
        endpoints:
          - port: http
