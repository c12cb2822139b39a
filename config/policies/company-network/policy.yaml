# yaml-language-server: $schema=../../policy.schema.json
# The company's CA bundle and proxy, in namespaces labelled company-network: "true".
# Put in your proxy. Create the ConfigMap company-ca in Graft's namespace, with the key
# ca.crt and the label graft.sh/copy: "true", and each of those namespaces gets a copy.
apiVersion: graft.sh/v1
kind: Policy
name: company-network
match:
- resources: [pods]
  operations: [CREATE]
  namespaceSelector: {matchLabels: {company-network: "true"}}
copies: [configmaps/company-ca]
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
