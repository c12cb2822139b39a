# Something for each example in the docs to act on.
apiVersion: v1
kind: Namespace
metadata: {name: default, labels: {tier: production, tenant: acme}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: site}
data: {region: north}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {team: payments}}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata:
      labels: {app: web}
      annotations: {corp.example/debug: "true"}
    spec:
      tolerations: [{operator: Exists}]
      volumes: [{name: logs, hostPath: {path: /var/log}}]
      containers:
      - name: web
        image: redis
        env: [{name: DEBUG, value: "1"}]
