apiVersion: graft.sh/v1
kind: Policy
name: site-settings
match:
- resources: [pods]
  operations: [CREATE]
lookups:
- {resource: configmaps, namespace: platform, name: site}
variables:
- {name: site, expression: "yaml.decode(lookup('configmaps', 'platform', 'site').value().data['site.yaml'])"}
rules:
- name: region
  each: containers
  default:
    env: [{name: REGION, value: "${variables.site.region}"}]
