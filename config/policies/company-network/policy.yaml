# yaml-language-server: $schema=../../policy.schema.json
# The company's CA bundle and proxy, in namespaces labelled company-network: "true".
# Each needs a ConfigMap company-ca, with the key ca.crt. Put in your proxy.
apiVersion: graft.sh/v1
kind: Policy
name: company-network
match:
- resources: [pods]
  operations: [CREATE]
  namespaceSelector: {matchLabels: {company-network: "true"}}
rules:
- name: volume
  default:
    spec:
      volumes: [{name: company-ca, configMap: {name: company-ca}}]
- name: containers
  each: containers
  default:
    volumeMounts: [{name: company-ca, mountPath: /etc/company-ca, readOnly: true}]
    env:
    - {name: SSL_CERT_FILE, value: /etc/company-ca/ca.crt}
    - {name: HTTP_PROXY, value: "http://proxy.corp.example:3128"}
    - {name: HTTPS_PROXY, value: "http://proxy.corp.example:3128"}
    - {name: NO_PROXY, value: "localhost,127.0.0.1,.svc,.cluster.local,10.0.0.0/8"}
