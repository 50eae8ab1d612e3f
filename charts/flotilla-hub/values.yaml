# Required: where agents reach the hub's Service, as a list of HOST:PORT.
advertise: []

replicas: 2

# The Service for agents. Whatever is in front of it must pass TLS through.
service:
  type: LoadBalancer
  port: 7443
  # With NodePort or LoadBalancer. Any free one when 0.
  nodePort: 0
  annotations: {}
  loadBalancerSourceRanges: []

ca:
  # A Secret with a CA in tls.crt and tls.key, such as cert-manager makes. When empty, the hub creates a CA.
  existingSecret: ""

# Deliver Secrets labelled flotilla.dev/deliver=true. This lets the hub read Secrets in every namespace.
deliverSecrets: false

dns:
  # The domains in which apps may publish hosts through external-dns, such as example.com. DNS is off when empty.
  domains: []

clusterProfiles:
  # An existing namespace in which to publish each MemberCluster as a SIG Multicluster ClusterProfile. Off when empty.
  namespace: ""

webhook:
  # Refuses a WebApp that cannot be rendered for one of its clusters, and an invalid FleetPolicy. It fails open.
  enabled: true

approvals:
  # Lets only those with the verb approve on a WebApp promote, skip, unfreeze, accept or approve removals. The
  # ClusterRole flotilla-approve has that verb.
  separate: false

crds:
  # They are upgraded with the chart, and stay when it is uninstalled.
  install: true

# How long a cluster may be silent before it counts as Unreachable.
lostAfter: 30s
# How many apps may start to fail over in a minute.
failoversPerMinute: 600
# How long an agent's TLS certificate is valid.
certLifetime: 24h

monitoring:
  # For the Prometheus Operator.
  serviceMonitor: false
  alerts: false
  # The URL of the manual's docs folder, for the alerts' links to their runbook. A release's chart has it filled in.
  manualUrl: ""
  # Extra labels on the ServiceMonitor and the alerts, for your Prometheus to select them by.
  labels: {}
  # A ConfigMap with a dashboard, for Grafana's sidecar.
  grafana: false
networkPolicy:
  # Admits traffic only to the ports that the pod serves. It also lets the pod work in a namespace that denies all by default.
  enabled: false
  # Who may connect, each as a list of NetworkPolicy peers. An empty list admits anyone to that port.
  agentsFrom: []
  # For the webhook, and for `flotilla logs` and `exec`.
  apiServerFrom: []
  metricsFrom: []
  # NetworkPolicy egress rules. They must cover DNS, the API server and any notification targets. All is allowed when empty.
  egress: []

# An OTLP/HTTP collector for traces, as http://HOST:4318.
otlpEndpoint: ""

image:
  # Where the image is pushed. "localhost" names one that was loaded into the nodes.
  registry: localhost
  repository: flotilla-hub
  # The chart's appVersion when empty.
  tag: ""
  # As sha256:..., to pin the image whatever its tag points to.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The address that the pod listens on. "[::]" suits an IPv6 cluster.
bindAddress: 0.0.0.0
# error, warn, info or debug.
logLevel: info
# More variables for the container.
extraEnv: []

# The limit suits up to 1,000 clusters and 100,000 copies of apps. See docs/design/performance.md.
resources:
  requests: {cpu: 50m, memory: 48Mi}
  limits: {memory: 512Mi}
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
