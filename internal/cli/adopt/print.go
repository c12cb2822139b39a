package adopt

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/cli/manifest"
	"graft.sh/graft/internal/cli/rbac"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/serve/adopted"
)

// Filter returns some documents without cert-manager's objects and annotations. Any other stays as it is written.
func Filter(documents []manifest.Document) (string, error) {
	var all []manifest.Object
	for _, document := range documents {
		all = append(all, document.Objects...)
	}
	var out strings.Builder
	for _, document := range documents {
		var kept []*jsontree.Node
		isTouched := false
		for _, one := range document.Objects {
			o := &object{one, jsontree.Literal(one.JSON)}
			switch {
			case o.isOutsideIssuer(all):
				return "", fmt.Errorf("%s: %s: only cert-manager can issue from it; take it out of the input", o.Source, o)
			case o.isCertManagers():
				isTouched = true
			case o.annotation(injectFromCertificate)+o.annotation(injectFromSecret) != "":
				kept, isTouched = append(kept, withoutInjection(o)), true
			default:
				kept = append(kept, o.tree)
			}
		}
		if !isTouched && len(document.Objects) < 2 { // kubectl would read a stream of JSON no further than its end
			Append(&out, document.Text)
			continue
		}
		for _, tree := range kept {
			text, err := yaml.JSONToYAML([]byte(tree.JSON()))
			if err != nil {
				return "", err
			}
			Append(&out, string(text))
		}
	}
	return out.String(), nil
}

// Append adds documents to a stream.
func Append(stream *strings.Builder, text string) {
	if text == "" {
		return
	}
	if so := stream.String(); so != "" && !strings.HasSuffix(so, "\n") {
		stream.WriteString("\n")
	}
	// kubectl takes a stream that starts with a brace for JSON.
	if !strings.HasPrefix(text, "---") && (stream.Len() > 0 || strings.HasPrefix(strings.TrimSpace(text), "{")) {
		stream.WriteString("---\n")
	}
	stream.WriteString(text)
}

// Manifests returns the declarations, and the roles that Graft's account needs for them.
func (p *Plan) Manifests(account rbacv1.Subject, defaultNamespace string) (string, error) {
	const header = "apiVersion: " + policy.APIVersion + "\nkind: " + adopted.Kind + "\n"
	var out strings.Builder
	for _, d := range p.Declarations {
		name := rbac.Prefix(account, defaultNamespace) + "-certificate-" + d.Namespace + "." + d.Service
		grants, err := rbac.Grant(name, rulesFor(d, account.Namespace), account)
		if err != nil {
			return "", err
		}
		body, err := yaml.Marshal(d) //nolint:gosec // it holds only the name of a Secret
		if err != nil {
			return "", err
		}
		configMap, err := yaml.Marshal(corev1.ConfigMap{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
			ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: account.Namespace, Labels: map[string]string{adopted.Label: "true"}},
			Data:       map[string]string{"certificate.yaml": header + string(body)},
		})
		if err != nil {
			return "", err
		}
		Append(&out, grants)
		Append(&out, string(configMap))
	}
	return out.String(), nil
}

// rulesFor grants all by name, but for EndpointSlices, whose names are made up.
func rulesFor(d *adopted.Declaration, home string) map[string][]rbacv1.PolicyRule {
	rules := map[string][]rbacv1.PolicyRule{d.Namespace: {
		{
			APIGroups: []string{""}, Resources: []string{"secrets"}, ResourceNames: []string{d.Secret},
			Verbs: []string{"get", "list", "watch", "create", "patch", "update"},
		},
		{APIGroups: []string{"discovery.k8s.io"}, Resources: []string{"endpointslices"}, Verbs: []string{"list"}},
	}}
	// To name an owner takes the right to delete, on some clusters.
	rules[home] = append(rules[home], rbacv1.PolicyRule{
		APIGroups: []string{""}, Resources: []string{"configmaps", "secrets"},
		ResourceNames: []string{d.State()}, Verbs: []string{"update", "delete"},
	})
	for _, kind := range adopted.Kinds() {
		if names := *d.Targets.Of(kind); names != nil {
			rules[""] = append(rules[""], rbacv1.PolicyRule{
				APIGroups: []string{kind.Resource().Group}, Resources: []string{kind.Resource().Resource}, ResourceNames: names,
				Verbs: []string{"get", "list", "watch", "patch"},
			})
		}
	}
	return rules
}
