# Installs the agent on each Cluster of this namespace that is labelled flotilla=member. See docs/guides/fitting-in.md.
apiVersion: addons.cluster.x-k8s.io/v1beta2
kind: ClusterResourceSet
metadata: {name: flotilla-agent}
spec:
  clusterSelector: {matchLabels: {flotilla: member}}
  strategy: ApplyOnce
  resources: [{kind: Secret, name: flotilla-agent-manifests}]
