apiVersion: v2
name: flotilla-agent
description: Flotilla's agent, which runs a member cluster's share of the fleet's WebApps
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
