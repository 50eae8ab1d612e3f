apiVersion: v2
name: flotilla-hub
description: Flotilla's hub, which places WebApps on member clusters
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
