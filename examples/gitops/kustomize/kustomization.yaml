# Add this folder under `components:`, so that `images:` applies to WebApps too.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configurations:
  - images.yaml
