{{- if include "graft.enabled" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "graft.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  # On a first install, entries fail closed 3 seconds after a replica is ready. With this, available means in force.
  minReadySeconds: 6
  strategy:
    type: RollingUpdate
    rollingUpdate:
      {{- if .Values.hostNetwork }}
      # A new Pod may have no node on which its ports are free.
      maxUnavailable: 1
      maxSurge: 0
      {{- else }}
      maxUnavailable: 0
      maxSurge: 1
      {{- end }}
  selector:
    matchLabels:
      {{- include "graft.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "graft.labelsWith" (list . .Values.podLabels) | nindent 8 }}
      annotations:
        {{- with omit (.Values.podAnnotations | default dict) "graft.sh/service" "graft.sh/webhook-config" }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        graft.sh/service: {{ .Release.Name | quote }}
        graft.sh/webhook-config: {{ include "graft.clusterName" . | quote }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- $pullSecrets := .Values.imagePullSecrets | default list }}
      {{- with include "graft.mirrorSecret" . }}{{ $pullSecrets = append $pullSecrets (dict "name" .) | uniq }}{{ end }}
      {{- with $pullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.extraVolumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: graft
        image: {{ include "graft.image" . | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        args: {{ include "graft.args" . }}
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
        - {name: webhook, containerPort: {{ .Values.ports.webhook }} }
        - {name: probes, containerPort: {{ .Values.ports.probes }} }
        - {name: metrics, containerPort: {{ .Values.ports.metrics }} }
        readinessProbe:
          httpGet: {path: /readyz, port: probes}
          periodSeconds: 1
          timeoutSeconds: 3
        livenessProbe:
          httpGet: {path: /healthz, port: probes}
          timeoutSeconds: 5
          failureThreshold: 6
        {{- with .Values.resources }}
        resources:
          {{- toYaml . | nindent 10 }}
        {{- end }}
        {{- with .Values.extraVolumeMounts }}
        volumeMounts:
          {{- toYaml . | nindent 10 }}
        {{- end }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      tolerations:
        {{- include "graft.tolerations" . | nindent 8 }}
      affinity:
        {{- if .Values.affinity }}
        {{- toYaml .Values.affinity | nindent 8 }}
        {{- else }}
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
                  {{- include "graft.selectorLabels" . | nindent 18 }}
        {{- end }}
      topologySpreadConstraints:
        {{- if .Values.topologySpreadConstraints }}
        {{- toYaml .Values.topologySpreadConstraints | nindent 8 }}
        {{- else }}
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels:
            {{- include "graft.selectorLabels" . | nindent 12 }}
      - maxSkew: 1
        topologyKey: topology.kubernetes.io/zone
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels:
            {{- include "graft.selectorLabels" . | nindent 12 }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "graft.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "graft.selectorLabels" . | nindent 6 }}
{{- end }}
