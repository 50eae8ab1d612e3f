# A release with three gates: a migration, a smoke test and a check of the error rate. docs/guides/release-gates.md walks
# through it. Each member's agent needs a Prometheus that scrapes pods by their prometheus.io annotations.
apiVersion: flotilla.dev/v1alpha1
kind: WebApp
metadata:
  name: tickets
spec:
  image: busybox:1.37
  config:
    ORDER_STATUS: "200"   # With "500" the pods are still Ready, but every order fails.

  hooks:
    before:
      - name: migrate
        command: [sh, -c, 'echo "Migrating from $(cluster.name)"']
    after:
      - name: smoke
        command: [sh, -c, 'wget -qO- "http://$TICKETS_SERVICE_HOST:8080/"']
        retries: 2

  rollout:
    stages:
      - {name: canary, clusters: [fra-1]}
    # These times suit a Prometheus that scrapes every second or two. With one that scrapes every 15 seconds, write
    # [1m] and leave out delay and interval.
    checks:
      - name: errors
        query: sum(rate(orders_total{app="tickets",code="500"}[10s])) / sum(rate(orders_total{app="tickets"}[10s]))
        max: 0.01
        delay: 12s
        interval: 2s

  # The rest stands in for your app and its customers.
  command: [sh, /app/start]
  readinessProbe: {httpGet: {port: 8080}, periodSeconds: 2}
  podAnnotations: {prometheus.io/scrape: "true", prometheus.io/path: /cgi-bin/metrics}
  podSpec:
    volumes: [{name: site, emptyDir: {}}]
    containers: [{name: app, volumeMounts: [{name: site, mountPath: /site}]}]
  files:
    /app/start: |
      trap exit TERM
      mkdir -p /site/cgi-bin && cp /app/order /app/metrics /site/cgi-bin && chmod +x /site/cgi-bin/*
      echo "Tickets for sale" >/site/index.html && touch /site/orders
      httpd -p 8080 -h /site
      while sleep 1; do wget -qO- http://127.0.0.1:8080/cgi-bin/order; done
    /app/order: |
      #!/bin/sh
      echo "$ORDER_STATUS" >>/site/orders
      printf 'HTTP/1.0 %s Order\r\n\r\n' "$ORDER_STATUS"
    /app/metrics: |
      #!/bin/sh
      printf 'Content-Type: text/plain; version=0.0.4\r\n\r\n'
      for code in 200 500; do
        echo "orders_total{app=\"tickets\",code=\"$code\"} $(grep -c $code /site/orders)"
      done
