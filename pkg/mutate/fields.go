package mutate

import (
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
)

// fieldReads finds the fields that one rule's expressions read and that no
// matched resource has. To CEL an object is just a map, so has() of a misspelt
// field is quietly false. It holds nil for a field that some resource does have.
type fieldReads map[string]error

// note takes in what an expression reads, for the resource being compiled.
func (f fieldReads) note(c *compiler, e *expr.Expr) {
	for variable, s := range map[string]*shape.Shape{
		expr.Object: shape.Of(c.resource), expr.OldObject: shape.Of(c.resource), expr.Item: c.shape,
		expr.NamespaceObject: shape.Of(resource.Namespaces),
		expr.Container:       shape.PodSpec().Field("ephemeralContainers").Elem, // it has every field of the others
	} {
		for _, path := range e.Reads(variable) {
			name := variable + "." + strings.Join(path, ".")
			if earlier, seen := f[name]; !seen || earlier != nil {
				f[name] = s.CheckPath(path)
			}
		}
	}
}

func (f fieldReads) warn(c *compiler, rule string, node *yaml.Node) {
	for _, name := range slices.Sorted(maps.Keys(f)) {
		if f[name] != nil {
			c.warnf(node, "rule %q reads %s, but %v", rule, name, f[name])
		}
	}
}

// tellKindsApart reports whether the rule looks at what kind of object it has.
func (f fieldReads) tellKindsApart(c *compiler) bool {
	_, readsKind := f[expr.Object+".kind"]
	return readsKind || c.readsRequest("kind", "resource")
}

// readsRequest reports whether the rule being compiled may read one of the request's fields.
func (c *compiler) readsRequest(fields ...string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(c.exprs)), func(e *expr.Expr) bool {
		return slices.ContainsFunc(e.Reads(expr.Request), func(path []string) bool { return len(path) == 0 || slices.Contains(fields, path[0]) })
	})
}
