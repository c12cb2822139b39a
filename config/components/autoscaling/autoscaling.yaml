# Needs metrics-server.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: graft
  namespace: graft-system
  labels:
    app.kubernetes.io/name: graft
    app.kubernetes.io/instance: graft
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: graft
  minReplicas: 2
  maxReplicas: 6
  metrics:
  - type: Resource
    resource:
      name: cpu
      target:
        type: Utilization
        averageUtilization: 80
