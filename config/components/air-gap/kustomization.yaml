# The policies mirror and company-network, with the values of a ConfigMap named site. See examples/air-gap.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- ../../policies/mirror
- ../../policies/company-network
patches:
- target: {kind: Deployment, labelSelector: app.kubernetes.io/name=graft}
  patch: '[{"op": "add", "path": "/spec/template/spec/imagePullSecrets", "value": [{"name": "mirror-pull"}]}]'
# To kustomize a policy is one string, so each value is found by counting quotes. A test holds the counts to the policies.
replacements:
- source: {kind: ConfigMap, name: site, fieldPath: data.dockerHubMirror}
  targets:
  - {select: {kind: ConfigMap, name: mirror}, fieldPaths: ["data.[policy.yaml]"], options: {delimiter: '"', index: 1}}
- source: {kind: ConfigMap, name: site, fieldPath: data.otherMirror}
  targets:
  - {select: {kind: ConfigMap, name: mirror}, fieldPaths: ["data.[policy.yaml]"], options: {delimiter: '"', index: 5}}
- source: {kind: ConfigMap, name: site, fieldPath: data.proxy}
  targets:
  - {select: {kind: ConfigMap, name: company-network}, fieldPaths: ["data.[policy.yaml]"], options: {delimiter: '"', index: 3}}
- source: {kind: ConfigMap, name: site, fieldPath: data.noProxy}
  targets:
  - {select: {kind: ConfigMap, name: company-network}, fieldPaths: ["data.[policy.yaml]"], options: {delimiter: '"', index: 7}}
