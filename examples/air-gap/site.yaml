# The component air-gap puts these values in the policies. This object is not applied.
apiVersion: v1
kind: ConfigMap
metadata:
  name: site
  annotations: {config.kubernetes.io/local-config: "true"}
data:
  dockerHubMirror: mirror.corp.example/hub
  otherMirror: mirror.corp.example/other
  proxy: http://proxy.corp.example:8080
  # The whole list.
  noProxy: localhost,127.0.0.1,.svc,.cluster.local,$(KUBERNETES_SERVICE_HOST),10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,100.64.0.0/10,fc00::/7,.corp.example
---
apiVersion: v1
kind: Secret
type: kubernetes.io/dockerconfigjson
metadata:
  name: mirror-pull
  namespace: graft-system
  labels: {graft.sh/copy: "true"}
stringData:
  .dockerconfigjson: '{"auths": {"mirror.corp.example": {"username": "puller", "password": "change-me"}}}'
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: company-ca
  namespace: graft-system
  labels: {graft.sh/copy: "true"}
data:
  ca.crt: |
    -----BEGIN CERTIFICATE-----
    ...
    -----END CERTIFICATE-----
