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
          env:
          - {name: HTTP_PROXY, value: own}
          - {name: SSL_CERT_FILE}
          - {name: http_proxy, value: $(HTTP_PROXY)}
          - {name: HTTPS_PROXY, value: "http://proxy.corp.example:3128"}
          - {name: https_proxy}
          - {name: NO_PROXY}
          - {name: no_proxy}
- name: a container's own exceptions are added to
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: shop}
    spec:
      containers: [{name: app, image: "app:1", env: [{name: no_proxy, value: db.corp}]}]
  want:
    outcome: allow
    object:
      spec:
        containers:
        - env:
          - name: no_proxy
            value: "db.corp,localhost,127.0.0.1,.svc,.cluster.local,$(KUBERNETES_SERVICE_HOST),10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,100.64.0.0/10,fc00::/7"
          - {name: SSL_CERT_FILE}
          - {name: HTTP_PROXY}
          - {name: http_proxy}
          - {name: HTTPS_PROXY}
          - {name: https_proxy}
          - {name: NO_PROXY}
- name: a namespace without the label is left alone
  object:
    apiVersion: v1
    kind: Pod
    metadata: {name: web}
    spec:
      containers: [{name: app, image: "app:1"}]
  want: {outcome: allow, unchanged: true}
