# yaml-language-server: $schema=../../policy.schema.json
# Lineage that goes on to the Flux HelmRelease that installed an object. It writes
# the same labels as the plain lineage policy, so use one or the other.
apiVersion: graft.sh/v1
kind: Policy
name: lineage-flux
match:
- resources: [pods, secrets, services, persistentvolumeclaims, ingresses]
rules:
- name: owner
  lineage:
    hops:
    - {label: helm.toolkit.fluxcd.io/name, resource: helmreleases.helm.toolkit.fluxcd.io}
