# Refuses anyone but Graft an update that would wipe its caBundle or its entries,
# as `kubectl replace` does. Deletion is never blocked.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: graft-guard
spec:
  failurePolicy: Ignore
  # Server-side apply compares this field whole, so it spells out the API server's defaults.
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups: [admissionregistration.k8s.io]
      apiVersions: [v1]
      operations: [UPDATE]
      resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
      scope: Cluster
      resourceNames: [graft]
  matchConditions:
  - name: has-entries
    expression: has(oldObject.webhooks) && !has(oldObject.metadata.deletionTimestamp)
  # The entries say where Graft is, whatever an overlay has done.
  - name: not-graft
    expression: >-
      !request.userInfo.username.startsWith(
      'system:serviceaccount:' + oldObject.?webhooks[0].clientConfig.service.namespace.orValue('') + ':')
  # Outside the cluster, Graft is known by the new stamp that goes with new entries.
  - name: not-stamped
    expression: >-
      object.metadata.?annotations[?'graft.sh/entries'].orValue('') in
      ['', oldObject.metadata.?annotations[?'graft.sh/entries'].orValue('')]
  validations:
  - expression: has(object.webhooks) && size(object.webhooks) > 0
    message: This would remove all of Graft's entries. Use kubectl apply. To turn Graft off, delete the configuration.
  # Placeholders such as Cg== count as empty. No certificate is that short.
  - expression: >-
      !has(object.webhooks) || object.webhooks.all(w,
      size(w.clientConfig.?caBundle.orValue('')) > 100 ||
      !oldObject.webhooks.exists(old, old.name == w.name && has(old.clientConfig.caBundle)))
    message: This would empty Graft's caBundle. Leave caBundle out of the manifest, and use kubectl apply.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: graft-guard
spec:
  policyName: graft-guard
  validationActions: [Deny]
---
# No policy sees an excluded namespace, so whoever could make one would escape them all. That is left to those who can
# run Pods in kube-system already. If you give Graft --exclude-namespaces, add those to the variable.
# Graft's own namespace needs no place in it, since that exists.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: graft-guard-names
spec:
  failurePolicy: Ignore
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      operations: [CREATE]
      resources: [namespaces]
      scope: Cluster
  variables:
  - name: excluded
    expression: >-
      ["kube-node-lease","kube-system","calico-apiserver","calico-system","ibm-operators","ibm-system","openshift-*","tigera-operator"]
  validations:
  - expression: >-
      !variables.excluded.exists(e, e.endsWith('*') ? object.metadata.name.startsWith(e.replace('*', '')) : object.metadata.name == e) ||
      authorizer.group('').resource('pods').namespace('kube-system').check('create').allowed() ||
      authorizer.group('apps').resource('deployments').namespace('kube-system').check('create').allowed()
    reason: Forbidden
    message: Graft's policies do not apply in a namespace of this name, so only an administrator may create it.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: graft-guard-names
spec:
  policyName: graft-guard-names
  validationActions: [Deny]
