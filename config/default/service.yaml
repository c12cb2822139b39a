apiVersion: v1
kind: Service
metadata:
  name: graft
  namespace: graft-system
  labels:
    graft.sh/metrics: graft
spec:
  selector:
    app.kubernetes.io/name: graft
    app.kubernetes.io/instance: graft
  ipFamilyPolicy: PreferDualStack
  ports:
  - name: webhook
    port: 443
    targetPort: webhook
  - name: metrics
    port: 8080
    targetPort: metrics
