apiVersion: graft.sh/v1
kind: Policy
name: topology-spread
match:
- resources: [deployments, statefulsets]
rules:
- name: zones
  when: "!has(object.spec.template.spec.topologySpreadConstraints)"
  default:
    spec:
      template:
        spec:
          topologySpreadConstraints:
          - maxSkew: 1
            topologyKey: topology.kubernetes.io/zone
            whenUnsatisfiable: ScheduleAnyway
            labelSelector: "${object.spec.selector}"
