package engine_test

import (
	"slices"
	"strings"
	"testing"
)

func TestAPolicyGuardsOnlyTheSubresourcesThatCouldBreakIt(t *testing.T) {
	for _, c := range []struct{ resource, rule, want string }{
		{"pods", `set: {metadata: {labels: {a: b}}}`, ""},
		{"pods", `require: "!has(object.spec.hostPID)"`, ""},
		{"pods", `each: containers, require: "container.image != 'a'"`, ""},
		{"pods", `each: spec.volumes, require: "!has(item.hostPath)"`, ""},
		{"pods", `each: containers, require: "has(container.resources.limits)"`, "pods/resize"},
		{"pods", `each: spec.volumes, require: "!item.?emptyDir.?sizeLimit.hasValue()"`, "pods/resize"},
		{"pods", `require: "'team' in object.metadata.labels"`, "bindings pods/binding pods/status"},
		{"pods", `require: "has(object.metadata.finalizers)"`, "pods/status"},
		{"deployments", `require: "object.spec.replicas < 3"`, "deployments.apps/scale"},
		{"pools.example.com", `require: "object.spec.size < 3"`, "pools.example.com/scale"},
		{"pools.example.com", `require: "object.spec.tier == 'gold' && 'team' in object.metadata.labels"`, ""},
	} {
		var guarded []string
		for _, guard := range load(t, c.resource, "- {name: r, "+c.rule+"}").Match[0].Guards {
			guarded = append(guarded, guard.Resource.String())
		}
		if slices.Sort(guarded); strings.Join(guarded, " ") != c.want {
			t.Errorf("%s of %s guards %q, want %q", c.rule, c.resource, guarded, c.want)
		}
	}
}
