package engine

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
)

// fieldReads holds each field that a rule's expressions read, with the reason why
// no matched resource has it, or nil if some resource does. To CEL an object is just
// a map, so without a warning has() of a misspelt field would be quietly false.
type fieldReads map[string]error

// noteFields checks what an expression reads against the resource being compiled.
func (c *compiler) noteFields(e *expr.Expr) {
	for variable, s := range map[string]*shape.Shape{
		expr.Object:          shape.Of(c.resource),
		expr.OldObject:       shape.Of(c.resource),
		expr.Request:         shape.Request(),
		expr.Item:            c.shape,
		expr.NamespaceObject: shape.Of(resource.Namespaces),
		expr.Container:       shape.PodSpec().Field("ephemeralContainers").Elem, // its fields include those of other containers
	} {
		for _, path := range e.OwnReads(variable) {
			name := variable + "." + strings.Join(path, ".")
			if earlier, seen := c.fields[name]; !seen || earlier != nil {
				c.fields[name] = c.checkPath(variable, s, path)
			}
		}
	}
}

func (c *compiler) checkPath(variable string, s *shape.Shape, path []string) error {
	connects := slices.Contains(apiserver.OperationsOn(c.resource), apiserver.Connect)
	if variable == expr.Object && connects && len(path) > 0 && (path[0] == "metadata" || path[0] == "spec") {
		return fmt.Errorf("for %s the object is only the options of the request; use lookup", c.resource)
	}
	err := s.CheckPath(path)
	isOfAPod := variable == expr.Object && slices.Contains(resource.Workloads(), c.resource) &&
		shape.Of(resource.Pods).CheckPath(path) == nil
	if err != nil && isOfAPod {
		return fmt.Errorf("that is a field of a Pod, and %s have it only in their template", c.resource)
	}
	return err
}

func (c *compiler) warnOfTypos(node *yaml.Node, reader string) {
	for _, name := range slices.Sorted(maps.Keys(c.fields)) {
		if err := c.fields[name]; shape.MayBeNewer(err) {
			c.warnf(node, "%s reads %s, but %v", reader, name, err)
		} else if err != nil {
			c.defectf(node, "%s reads %s, but %v", reader, name, err)
		}
	}
}
