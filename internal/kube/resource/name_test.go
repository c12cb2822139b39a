package resource_test

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"graft.sh/graft/internal/kube/resource"
)

func TestANameIsReadAsKubectlWould(t *testing.T) {
	for text, want := range map[string]string{
		"po": "pods", "Deployment/scale": "deployments.apps/scale", "deployments.v1.apps": "deployments.apps",
		"widgets.corp.example/status": "widgets.corp.example/status",
	} {
		if name, err := resource.Parse(text); err != nil || name.String() != want {
			t.Errorf("%s gives %s, %v", text, name, err)
		}
	}
	for text, want := range map[string]string{
		"pods/*": "wildcard", "pods/scale": "no subresource", "widgets": "plural.group", "ingreses.networking.k8s.io": `did you mean "ingresses"`,
	} {
		if _, err := resource.Parse(text); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s gives %v, want %q", text, err, want)
		}
	}
}

func TestTheResourceOfACustomKindIsItsPlural(t *testing.T) {
	for kind, want := range map[string]string{"Gateway": "gateways", "Policy": "policies", "Class": "classes"} {
		if got := resource.ForKind(schema.GroupKind{Group: "corp.example", Kind: kind}).Resource; got != want {
			t.Errorf("%s gives %s", kind, got)
		}
	}
}
