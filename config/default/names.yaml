# The fields that name Graft's objects, so that a namePrefix or nameSuffix in an
# overlay reaches them too.
nameReference:
- kind: Service
  fieldSpecs:
  - {kind: Deployment, path: spec/template/metadata/annotations/graft.sh\/service}
- kind: MutatingWebhookConfiguration
  fieldSpecs:
  - {kind: Deployment, path: spec/template/metadata/annotations/graft.sh\/webhook-config}
  - {kind: ClusterRole, path: rules/resourceNames}
  - {kind: ValidatingAdmissionPolicy, path: spec/matchConstraints/resourceRules/resourceNames}

namespace:
- {kind: FlowSchema, path: spec/rules/subjects/serviceAccount/namespace}
# A policy's grants are labelled with the namespace of the account that they are for.
- path: metadata/labels/graft.sh\/granted-to
