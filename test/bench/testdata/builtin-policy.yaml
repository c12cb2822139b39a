# The job of policy.yaml, as one JSON Patch from Kubernetes' own MutatingAdmissionPolicy.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: shop
spec:
  reinvocationPolicy: IfNeeded
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: builtin}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        [JSONPatch{op: 'add', path: '/metadata/labels/injected', value: 'yes-please'}] +
        object.spec.containers.transformList(i, c, !c.?env.orValue([]).exists(e, e.name == 'CLUSTER_NAME'),
          JSONPatch{op: 'add', path: '/spec/containers/' + string(i) + '/env/-', value: {'name': 'CLUSTER_NAME', 'value': 'bench'}}) +
        object.spec.containers.transformList(i, c, !has(c.resources.requests),
          JSONPatch{op: 'add', path: '/spec/containers/' + string(i) + '/resources/requests', value: {'cpu': '100m', 'memory': '128Mi'}}) +
        (object.spec.containers.exists(c, c.name == 'log-shipper') ? [] : [JSONPatch{op: 'add', path: '/spec/containers/-', value: {
          'name': dyn('log-shipper'), 'image': dyn('registry.example/log-shipper:3.1.4'), 'args': dyn(['--source=/var/log/app']),
          'env': dyn([{'name': 'CLUSTER_NAME', 'value': 'bench'}]), 'resources': dyn({'requests': {'cpu': '100m', 'memory': '128Mi'}})}}])
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: shop
spec:
  policyName: shop
