# yaml-language-server: $schema=../../policy.schema.json
# The company's CA bundle and proxy, in namespaces with the label company-network=true.
# Put in your proxy. Create the ConfigMap company-ca in Graft's namespace, with the key
# ca.crt and the label graft.sh/copy=true, and each of those namespaces gets a copy.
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
    # Some programs, such as curl, read these only in small letters.
    - {name: HTTP_PROXY, value: &proxy "http://proxy.corp.example:3128"}
    - {name: http_proxy, value: $(HTTP_PROXY)}
    - {name: HTTPS_PROXY, value: *proxy}
    - {name: https_proxy, value: $(HTTPS_PROXY)}
    - {name: NO_PROXY, value: localhost}
    - {name: no_proxy, value: $(NO_PROXY)}
- name: direct
  each: containers
  separator: ","
  append:
    env:
    # The kubelet fills in the address of the API server. The ranges are all the private ones.
    - name: NO_PROXY
      value: &direct "localhost,127.0.0.1,.svc,.cluster.local,$(KUBERNETES_SERVICE_HOST),10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,100.64.0.0/10,fc00::/7"
    - {name: no_proxy, value: *direct}
