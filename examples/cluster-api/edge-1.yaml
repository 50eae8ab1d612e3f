# Declares a cluster before it exists. Keep it beside the Cluster API Cluster of the same name.
apiVersion: flotilla.dev/v1alpha1
kind: MemberCluster
metadata:
  name: edge-1
  labels: {env: prod, region: eu}
spec:
  preApproved: true
