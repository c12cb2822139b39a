# helm install graft graft-VERSION.tgz -n graft-system --create-namespace -f values.yaml
global:
  imageRegistry: mirror.corp.example
presets:
  mirror:
    registry: mirror.corp.example
    username: puller
    password: change-me
  company-network:
    proxy: http://proxy.corp.example:8080
    noProxy: [.corp.example]
    namespaceSelector: {}
    ca: |
      -----BEGIN CERTIFICATE-----
      ...
      -----END CERTIFICATE-----
