apiVersion: apps/v1
kind: Deployment
metadata:
  name: graft
  namespace: graft-system
spec:
  replicas: 2
  # On a first install, entries fail closed 3 seconds after a replica is ready. With this, available means in force.
  minReadySeconds: 6
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: graft
      app.kubernetes.io/instance: graft
  template:
    metadata:
      labels:
        app.kubernetes.io/name: graft
        app.kubernetes.io/instance: graft
      # names.yaml has kustomize rename these with the objects.
      annotations:
        graft.sh/service: graft
        graft.sh/webhook-config: graft
    spec:
      serviceAccountName: graft
      priorityClassName: system-cluster-critical
      # The drain takes at most 20 seconds.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: graft
        image: graft
        imagePullPolicy: IfNotPresent
        args: [serve]
        env:
        - name: POD_NAME
          valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}
        - name: POD_NAMESPACE
          valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}
        - name: GRAFT_SERVICE
          valueFrom: {fieldRef: {apiVersion: v1, fieldPath: "metadata.annotations['graft.sh/service']"}}
        - name: GRAFT_WEBHOOK_CONFIG
          valueFrom: {fieldRef: {apiVersion: v1, fieldPath: "metadata.annotations['graft.sh/webhook-config']"}}
        - name: MEMORY_LIMIT
          valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}
        ports:
        - {name: webhook, containerPort: 9443}
        - {name: probes, containerPort: 8081}
        - {name: metrics, containerPort: 8080}
        readinessProbe:
          httpGet: {path: /readyz, port: probes}
          periodSeconds: 1
          timeoutSeconds: 3
        livenessProbe:
          httpGet: {path: /healthz, port: probes}
          timeoutSeconds: 5
          failureThreshold: 6
        # No CPU limit: throttling would slow every write in the cluster.
        resources:
          requests: {cpu: 100m, memory: 64Mi}
          limits: {memory: 256Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      # By default a Pod waits five minutes for a lost node, and writes would wait with it.
      - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 5}
      - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 5}
      - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 1
            preference:
              matchExpressions:
              - {key: node-role.kubernetes.io/control-plane, operator: Exists}
          # Every node meets this. The scheduler scales each kind of score to its best node, so
          # the preference above would otherwise weigh as much as the one below.
          - weight: 2
            preference:
              matchExpressions:
              - {key: kubernetes.io/hostname, operator: Exists}
        # This counters the preference above, so that a lone control-plane node
        # does not draw both replicas.
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              # Only the same rollout's Pods count: the others are about to go.
              matchLabelKeys: [pod-template-hash]
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: graft
                  app.kubernetes.io/instance: graft
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: graft
            app.kubernetes.io/instance: graft
      - maxSkew: 1
        topologyKey: topology.kubernetes.io/zone
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: graft
            app.kubernetes.io/instance: graft
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: graft
  namespace: graft-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: graft
      app.kubernetes.io/instance: graft
