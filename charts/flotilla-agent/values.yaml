# The join token. Set one of these, unless the agent has joined before. `flotilla cluster invite` makes a token.
token:
  value: ""
  # A Secret with the token under the key "token".
  existingSecret: ""

# The name to join under. An open token needs one.
clusterName: ""
# In place of clusterName, an annotation of the cluster's Nodes that holds the name. Cluster API sets cluster.x-k8s.io/cluster-name.
clusterNameAnnotation: ""
# HOST:PORT to dial, rather than the addresses that the token and the hub give.
hub: ""
# An HTTP CONNECT proxy on the way to the hub, as http://HOST:PORT. For one with a password, set HTTPS_PROXY
# from a Secret in extraEnv.
httpsProxy: ""

# Existing namespaces that apps may use, besides those labelled flotilla.dev/allow=true. Globs work.
allowNamespaces: [default]
# The kinds that apps may use besides the nine base ones, as Kind.group. The agent's role gets each of them. `default`
# stands for the usual ones. Give an irregular plural after a slash: [default, Prometheus.monitoring.coreos.com/prometheuses].
allowKinds: [default]
# What the hub's users may do in their own apps' pods: any of logs (with pods and Events), exec and port-forward. The
# agent's role gets only what is listed. [] or [none] allows nothing.
allowAccess: [logs]
# Accept the Secrets that the hub delivers. This lets the agent read and write Secrets in every namespace.
acceptSecrets: false
# Labels for the namespaces that the agent makes.
namespaceLabels: {}

# The Prometheus that the agent asks for the readings of apps' checks. Secrets and ConfigMaps are in the agent's namespace.
prometheus:
  # As http[s]://HOST[:PORT][/PREFIX]. While it is empty, a rollout that has checks skips this cluster.
  url: ""
  # A bearer token: either a key of a Secret, or the token of the agent's own service account.
  token:
    existingSecret: ""
    key: token
    serviceAccount: false
  # The CA certificates for an https URL, as a key of a Secret or of a ConfigMap. The agent's image has none.
  ca:
    existingSecret: ""
    existingConfigMap: ""
    key: ca.crt
  # Headers to send, such as {X-Scope-OrgID: team-a}.
  headers: {}
  # Headers whose values are in Secrets, such as {Authorization: {name: prometheus-login, key: header}}.
  secretHeaders: {}

monitoring:
  # A PodMonitor for the Prometheus Operator, and extra labels for your Prometheus to select it by.
  podMonitor: false
  labels: {}
networkPolicy:
  # Admits traffic only to the ports that the pod serves. It also lets the pod work in a namespace that denies all by default.
  enabled: false
  # Who may read the metrics, as a list of NetworkPolicy peers. An empty list admits anyone.
  metricsFrom: []
  # NetworkPolicy egress rules. They must cover DNS, the API server, the hub and Prometheus. All is allowed when empty.
  egress: []

# An OTLP/HTTP collector for traces, as http://HOST:4318.
otlpEndpoint: ""

image:
  # Where the image is pushed. "localhost" names one that was loaded into the nodes.
  registry: localhost
  repository: flotilla-agent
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

resources:
  requests: {cpu: 10m, memory: 16Mi}
  limits: {memory: 256Mi}
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
