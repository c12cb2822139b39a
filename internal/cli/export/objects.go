package export

import (
	"encoding/json"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeyaml "sigs.k8s.io/yaml"

	"graft.sh/graft/internal/yamldoc"
)

// write returns the YAML of a unit's policy, and of its binding.
func (e *exporter) write(u *unit) (documents []string, _ error) {
	for _, object := range e.objects(u) {
		text, err := toYAML(object)
		if err != nil {
			return nil, err
		}
		documents = append(documents, text)
	}
	return documents, nil
}

func (e *exporter) objects(u *unit) []metav1.Object {
	meta := metav1.ObjectMeta{
		Name: e.name(u), Labels: map[string]string{Label: e.policy.Name}, Annotations: map[string]string{DigestAnnotation: e.digest},
	}
	var variables []admissionv1.Variable
	for _, v := range u.variables {
		variables = append(variables, admissionv1.Variable{Name: v.name, Expression: layOut(v.code)})
	}
	if u.role == mutates {
		return e.mutatingObjects(u, meta, variables)
	}
	return e.validatingObjects(u, meta, variables)
}

func (e *exporter) mutatingObjects(u *unit, meta metav1.ObjectMeta, variables []admissionv1.Variable) []metav1.Object {
	version := admissionv1.GroupName + "/" + e.Version
	constraints, conditions := e.selection(u)
	patch := admissionv1.Mutation{PatchType: admissionv1.PatchTypeJSONPatch, JSONPatch: &admissionv1.JSONPatch{Expression: layOut(u.patch)}}
	return []metav1.Object{
		&admissionv1.MutatingAdmissionPolicy{
			TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: "MutatingAdmissionPolicy"}, ObjectMeta: meta,
			Spec: admissionv1.MutatingAdmissionPolicySpec{
				MatchConstraints: constraints, MatchConditions: conditions, FailurePolicy: &e.policy.Match[u.match].FailurePolicy,
				Variables: variables, Mutations: []admissionv1.Mutation{patch}, ReinvocationPolicy: admissionv1.IfNeededReinvocationPolicy,
			},
		},
		&admissionv1.MutatingAdmissionPolicyBinding{
			TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: "MutatingAdmissionPolicyBinding"}, ObjectMeta: meta,
			Spec: admissionv1.MutatingAdmissionPolicyBindingSpec{PolicyName: meta.Name},
		},
	}
}

func (e *exporter) validatingObjects(u *unit, meta metav1.ObjectMeta, variables []admissionv1.Variable) []metav1.Object {
	version := admissionv1.SchemeGroupVersion.String()
	constraints, conditions := e.selection(u)
	action, failure := admissionv1.Deny, admissionv1.Ignore
	switch u.role {
	case warns:
		action = admissionv1.Warn
	case denies:
		failure = e.policy.Match[u.match].FailurePolicy
	}
	var validations []admissionv1.Validation
	for _, v := range u.validations {
		validations = append(validations, admissionv1.Validation{
			Expression: layOut(v.holds), MessageExpression: layOut(v.message), Reason: new(metav1.StatusReasonForbidden),
			Message: strings.ReplaceAll(strings.TrimSpace(v.fallback), "${", "$ {"), // Flux would substitute it
		})
	}
	return []metav1.Object{
		&admissionv1.ValidatingAdmissionPolicy{
			TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: "ValidatingAdmissionPolicy"}, ObjectMeta: meta,
			Spec: admissionv1.ValidatingAdmissionPolicySpec{
				MatchConstraints: constraints, MatchConditions: conditions, FailurePolicy: &failure,
				Variables: variables, Validations: validations,
			},
		},
		&admissionv1.ValidatingAdmissionPolicyBinding{
			TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: "ValidatingAdmissionPolicyBinding"}, ObjectMeta: meta,
			Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
				PolicyName: meta.Name, ValidationActions: []admissionv1.ValidationAction{action},
			},
		},
	}
}

// toYAML puts the fields in the order in which they are best read.
func toYAML(object metav1.Object) (string, error) {
	text, err := json.Marshal(object)
	if err != nil {
		return "", err
	}
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		return "", err
	}
	root := document.Content[0]
	reorder(root, "apiVersion", "kind", "metadata", "spec")
	reorder(yamldoc.Get(root, "spec"), "policyName", "validationActions", "matchConstraints", "matchConditions", "failurePolicy",
		"reinvocationPolicy", "variables", "validations", "mutations")
	restyle(root)
	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := encoder.Encode(root); err != nil {
		return "", err
	}
	return out.String(), encoder.Close()
}

func reorder(node *yaml.Node, keys ...string) {
	var content []*yaml.Node
	for _, key := range keys {
		if value := yamldoc.Get(node, key); value != nil {
			content = append(content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, value)
		}
	}
	node.Content = content
}

func restyle(node *yaml.Node) {
	for _, kid := range node.Content {
		restyle(kid)
	}
	isNested := slices.ContainsFunc(node.Content, func(kid *yaml.Node) bool { return kid.Kind != yaml.ScalarNode })
	switch {
	case node.Kind == yaml.MappingNode, isNested:
		node.Style = 0
	case node.Kind != yaml.ScalarNode:
	case strings.ContainsAny(node.Value, "\n'\""), strings.Contains(node.Value, "variables."):
		node.Style = yaml.LiteralStyle
	default:
		// To kubectl, unlike this encoder, a bare yes is no text.
		if read, err := kubeyaml.YAMLToJSON([]byte(node.Value)); err == nil && string(read) == `"`+node.Value+`"` {
			node.Style = 0
		}
	}
}
