package engine

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/shape"
	"graft.sh/graft/internal/yamldoc"
)

// These warn of rules that the API server, which comes first, keeps from doing all that they say.

// warnOfFilledFields warns of defaults that cannot apply. It stays out of lists and optional
// parts, which the default may be adding whole.
func (c *compiler) warnOfFilledFields(node *yaml.Node, s *shape.Shape) {
	if _, builtin := c.resource.Builtin(); !builtin {
		return
	}
	for key, value := range yamldoc.Pairs(node) {
		field := s.Field(key.Value)
		if field == nil {
			continue
		}
		switch ever, always := apiserver.Fills(field); {
		case always && !c.mayBeUnfilled:
			c.defectf(key, "rule %q: the API server fills in %s before any webhook runs, so this default never applies; use set",
				c.rule.Name, key.Value)
		case ever:
			c.warnf(key, "rule %q: the API server fills in %s for some objects before any webhook runs, "+
				"and then this default does not apply; use set", c.rule.Name, key.Value)
		case field.PlacedID == "Pod.spec.tolerations":
			c.warnOfDefaultTolerations(value)
		case slices.Contains([]string{"spec", "template", "jobTemplate"}, key.Value), onlyTunes(value, field):
			c.warnOfFilledFields(value, field)
		}
	}
}

func (c *compiler) warnOfDefaultTolerations(list *yaml.Node) {
	for _, item := range list.Content {
		key, effect := yamldoc.Get(item, "key"), yamldoc.Get(item, "effect")
		if key != nil && effect != nil && effect.Value == "NoExecute" && slices.Contains(apiserver.DefaultTaints(), key.Value) {
			c.warnf(item, "rule %q: the API server adds a toleration of %s before any webhook runs, so this default never applies; use set",
				c.rule.Name, key.Value)
		}
	}
}

// warnOfRefilledField warns of a path to remove that the API server fills in again.
func (c *compiler) warnOfRefilledField(node *yaml.Node, path Path) {
	_, builtin := c.resource.Builtin()
	if ever, _ := apiserver.Fills(path.Shape); builtin && (ever || apiserver.Allocates(path.Shape)) {
		c.warnf(node, "rule %q: the API server fills in %s again, with its default", c.rule.Name, path.last())
	}
}

// onlyTunes reports whether a fragment is for a probe or its handler, and is too incomplete to add one.
func onlyTunes(node *yaml.Node, s *shape.Shape) bool {
	switch s.Type {
	case "Probe":
		return !slices.ContainsFunc(s.OneOf, func(name string) bool {
			handler := yamldoc.Get(node, name)
			return handler != nil && !onlyTunes(handler, s.Field(name))
		})
	case "HTTPGetAction", "GRPCAction":
		return yamldoc.Get(node, "port") == nil
	default:
		return false
	}
}
