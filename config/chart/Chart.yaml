apiVersion: v2
name: graft
description: A mutating admission webhook that looks after its own TLS
type: application
# make dist fills in the release's version.
version: 0.0.0-dev
appVersion: dev
kubeVersion: ">=1.30.0-0"
