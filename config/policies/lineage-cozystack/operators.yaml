# The kinds to walk through: those of the operators that Cozystack ships, and the built-in ones that own others.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: graft-policy-lineage-cozystack-operators
  labels: {graft.sh/granted-to: graft-system}
rules:
- apiGroups: ["", networking.k8s.io]
  resources: [ingresses, persistentvolumeclaims]
  verbs: [get]
- resources: ["*"]
  verbs: [get]
  apiGroups:
  - acme.cert-manager.io
  - addons.cluster.x-k8s.io
  - apps.foundationdb.org
  - bootstrap.cluster.x-k8s.io
  - cdi.kubevirt.io
  - cert-manager.io
  - clickhouse-keeper.altinity.com
  - clickhouse.altinity.com
  - cluster.x-k8s.io
  - controlplane.cluster.x-k8s.io
  - core.strimzi.io
  - cozystack.io
  - databases.spotahome.com
  - etcd-operator.cozystack.io
  - external-secrets.io
  - gateway.networking.k8s.io
  - grafana.integreatly.org
  - infrastructure.cluster.x-k8s.io
  - k8s.mariadb.com
  - kafka.strimzi.io
  - kamaji.clastix.io
  - kubevirt.io
  - monitoring.coreos.com
  - objectstorage.k8s.io
  - opensearch.opster.io
  - operator.victoriametrics.com
  - postgresql.cnpg.io
  - psmdb.percona.com
  - rabbitmq.com
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: graft-policy-lineage-cozystack-operators
  labels: {graft.sh/granted-to: graft-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: graft-policy-lineage-cozystack-operators}
subjects:
- {kind: ServiceAccount, name: graft, namespace: graft-system}
