package oracle

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"graft.sh/graft/internal/cli/preview"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/rig"
)

// checkOutcome holds the third property: the stored object has what the rule said, or someone was warned.
func (c *trial) checkOutcome(created answer, item preview.Item) error {
	warned := slices.ContainsFunc(created.warnings, func(warning string) bool { return strings.Contains(warning, `rule "r"`) })
	if warned || c.policy.Warnings != nil || c.policy.Defects != nil || c.isDiscardedAnyway() || c.isDone(created.object) {
		return nil
	}
	// In these cases the rule says to leave it: the user has chosen otherwise, or there is nothing to adjust.
	if explained := strings.Join(item.Explanations, " "); regexp.MustCompile(
		`own securityContext has another value|in its place|only adjusts a probe`).MatchString(explained) {
		return nil
	}
	created.object.At("metadata", "managedFields").Remove()
	return fmt.Errorf("with no warning, the server stored %s", c.focus(created.object))
}

// isDiscardedAnyway reports whether the user wrote the rule's field, and the server drops it even with no policy.
func (c *trial) isDiscardedAnyway() bool {
	return c.value != nil && slices.Equal(c.focus(c.control), []string{"null"}) && !slices.Equal(c.focus(c.written), []string{"null"})
}

// focus returns the part of an object that the rule is about.
func (c *trial) focus(object *jsontree.Node) (parts []string) {
	if c.value == nil {
		return []string{pod.Spec(object).JSON()}
	}
	for _, holder := range c.value.holders(object) {
		parts = append(parts, holder.At(c.value.path...).JSON())
	}
	return parts
}

func (c *trial) isDone(stored *jsontree.Node) bool {
	switch c.action {
	case "sidecar":
		return holds(pod.Container(pod.Spec(stored), "agent"), c.rule.At("sidecar", "container"))
	case "images":
		return !slices.ContainsFunc(pod.Containers(pod.Spec(stored)), func(container *jsontree.Node) bool {
			return !strings.HasPrefix(container.Get("image").Str(), "mirror.example/")
		})
	}
	own := c.value.holders(c.written)
	for i, holder := range c.value.holders(stored) {
		got := holder.At(c.value.path...)
		switch {
		case i >= len(own): // the server added the item
		case c.action == "remove" && !isEmpty(got) && own[i].At(c.value.path...).Exists() && jsontree.Equal(got, c.value.holders(c.control)[i].At(c.value.path...)):
			return false
		case c.action == "set" && !holds(got, c.value.node):
			return false
		case c.action == "append" && !isAppended(got, c.value.node, own[i].At(c.value.path...)):
			return false
		case c.action == "default" && !isDefaulted(got, c.value.node, own[i].At(c.value.path...)):
			return false
		}
	}
	return true
}

func isEmpty(value *jsontree.Node) bool {
	return slices.Contains([]string{"null", "{}", "[]", `""`, "0"}, value.JSON())
}

// isAppended reports whether a list has lost none of its items, and has each wanted one or the user's own in its place.
func isAppended(got, wanted, own *jsontree.Node) bool {
	has := func(item *jsontree.Node) bool {
		return slices.ContainsFunc(got.Items(), func(other *jsontree.Node) bool { return holds(other, item) })
	}
	sharesKey := func(list, item *jsontree.Node) bool {
		return slices.ContainsFunc(list.Items(), func(other *jsontree.Node) bool {
			return slices.ContainsFunc([]string{"name", "mountPath", "key", "topologyKey", "resourceName", "port", "containerPort"}, func(key string) bool {
				return item.Get(key).Exists() && jsontree.Equal(item.Get(key), other.Get(key))
			})
		})
	}
	// A variable's text may have grown.
	lost := func(item *jsontree.Node) bool {
		return !has(item) && (!item.Get("value").Exists() || !sharesKey(got, item))
	}
	// Beside envFrom, words are added to a reference to whatever that gives.
	joinsReference := func(item *jsontree.Node) bool {
		words, reference := item.Get("value").Str(), "$("+item.Get("name").Str()+")"
		return slices.ContainsFunc(got.Items(), func(other *jsontree.Node) bool {
			return slices.Contains([]string{words + " " + reference, reference + " " + words}, other.Get("value").Str())
		})
	}
	missing := func(item *jsontree.Node) bool { return !has(item) && !sharesKey(own, item) && !joinsReference(item) }
	return !slices.ContainsFunc(own.Items(), lost) && !slices.ContainsFunc(wanted.Items(), missing)
}

// isDefaulted reports whether got has each part of a default that the user gave no value of their own for.
func isDefaulted(got, wanted, own *jsontree.Node) bool {
	switch {
	case holds(got, wanted):
		return true
	case wanted.Kind() != jsontree.Object:
		// A request that is absent is the user's limit.
		return own.Exists() || (got.Exists() && got.Parent().Key() == "requests")
	default:
		return !slices.ContainsFunc(wanted.Children(), func(member *jsontree.Node) bool {
			return !own.Get("type").Exists() && !isDefaulted(got.Get(member.Key()), member, own.Get(member.Key()))
		})
	}
}

// checkPreview holds the fourth property: preview agrees with the server on what the rule wrote.
func (c *trial) checkPreview(stored *jsontree.Node, item preview.Item) error {
	if isMisfit(item.Warnings) || c.isDiscardedAnyway() {
		return nil // the server will not take it
	}
	shown, agrees := jsontree.Literal(item.After), item.Refusals == nil
	// Preview leaves out what a rule writes that the server would fill in anyway.
	filled := shown.Clone()
	apiserver.Default(c.kind.Name, filled)
	if c.value == nil {
		agrees = agrees && c.isDone(shown) == c.isDone(stored)
	} else {
		actual, control := c.value.holders(stored), c.value.holders(c.control)
		for i, holder := range c.value.holders(shown) {
			if i >= len(actual) || i >= len(control) {
				break
			}
			previewed, got, before := holder.At(c.value.path...), actual[i].At(c.value.path...), control[i].At(c.value.path...)
			wasWritten := c.action != "remove" && holds(got, c.value.node) && !holds(before, c.value.node)
			isShown := c.action != "remove" && holds(previewed, c.value.node) && previewed.Exists()
			agrees = agrees && (!wasWritten || holds(c.value.holders(filled)[i].At(c.value.path...), c.value.node))
			agrees = agrees && (!isShown || holds(got, c.value.node))
			agrees = agrees && (c.action != "remove" || isEmpty(previewed) || !isEmpty(got))
		}
	}
	return rig.Expect(agrees, "preview shows %s %v, and the server stored %s", c.focus(shown), item.Refusals, c.focus(stored))
}
