# yaml-language-server: $schema=../../test.schema.json
apiVersion: graft.sh/v1
kind: Test
policies: [policy.yaml]
inputs:
- {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {company-network: "true"}}}
cases:
- name: the CA is mounted, and a container's own proxy stays
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: shop}
    spec:
      containers: [{name: app, image: "app:1", env: [{name: HTTP_PROXY, value: own}]}]
  want:
    outcome: allow
    object:
      spec:
        volumes: [{configMap: {name: company-ca}}]
        containers:
        - volumeMounts: [{mountPath: /etc/company-ca}]
          env: [{name: HTTP_PROXY, value: own}, {name: SSL_CERT_FILE}, {name: HTTPS_PROXY}, {name: NO_PROXY}]
- name: a namespace without the label is left alone
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec:
      containers: [{name: app, image: "app:1"}]
  want: {outcome: allow, unchanged: true}
