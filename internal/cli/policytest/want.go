package policytest

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/cli/preview"
	"graft.sh/graft/internal/yamldoc"
)

type outcome string

const (
	allow outcome = "allow"
	deny  outcome = "deny"
	fault outcome = "fault"
)

// A want is what a case expects. What is nil or empty is not checked.
type want struct {
	outcome   outcome
	message   string
	object    *yaml.Node
	unchanged *bool
	// warnings are parts of warnings. If the list is there and empty, there must be none.
	warnings []string
}

func (w *want) read(node *yaml.Node) error {
	err := yamldoc.Fields{
		"outcome": yamldoc.OneOf(&w.outcome, allow, deny, fault),
		"message": yamldoc.Text(&w.message),
		"object": func(node *yaml.Node) error {
			w.object = node
			return checkKeys(node)
		},
		"unchanged": func(node *yaml.Node) error {
			w.unchanged = new(false)
			return yamldoc.Bool(w.unchanged)(node)
		},
		"warnings": func(node *yaml.Node) error {
			w.warnings = []string{}
			return yamldoc.MayBeEmpty(yamldoc.Texts(&w.warnings))(node)
		},
	}.Read(node, "outcome")
	switch {
	case err != nil:
		return err
	case w.outcome == allow && w.message != "":
		return yamldoc.Errorf(node, "message goes with deny or fault; for a warning, use warnings")
	case w.outcome == deny && w.object != nil:
		return yamldoc.Errorf(node, "a request that is denied leaves no object to compare")
	default:
		return nil
	}
}

// checkKeys refuses a key that is given twice, since the first would not be compared.
func checkKeys(object *yaml.Node) error {
	var check yamldoc.Reader
	checkMap := yamldoc.Map(func(_, value *yaml.Node) error { return check(value) })
	check = func(node *yaml.Node) error {
		switch node.Kind {
		case yaml.MappingNode:
			return checkMap(node)
		case yaml.SequenceNode:
			return yamldoc.MayBeEmpty(yamldoc.List(check))(node)
		default:
			return yamldoc.CheckTag(node)
		}
	}
	return checkMap(object)
}

// outcomeOf returns what admission came to, and its messages.
func outcomeOf(item *preview.Item) (outcome, []string) {
	denials := slices.DeleteFunc(slices.Clone(item.Refusals), func(refusal string) bool { return slices.Contains(item.Faults, refusal) })
	switch {
	case len(denials) > 0:
		return deny, denials
	case len(item.Faults) > 0:
		return fault, item.Faults
	default:
		return allow, nil
	}
}

// check returns the ways in which an item differs from what is wanted.
func (w *want) check(item *preview.Item) (failures []string) {
	failf := func(format string, args ...any) { failures = append(failures, fmt.Sprintf(format, args...)) }
	got, messages := outcomeOf(item)
	switch expectsNothing := w.outcome == allow && w.unchanged != nil && *w.unchanged; {
	case !item.Matched && !expectsNothing:
		return []string{"no policy matches this request; if that is meant, write want: {outcome: allow, unchanged: true}"}
	case got != w.outcome:
		return []string{strings.TrimSuffix(fmt.Sprintf("want %s, got %s: %s", w.outcome, got, strings.Join(messages, "; ")), ": ")}
	case w.message != "" && !anyContains(messages, w.message):
		failf("want a message with %q, got: %s", w.message, strings.Join(messages, "; "))
	}
	if w.unchanged != nil && *w.unchanged && item.ChangedBy != nil {
		failf("want the object unchanged:\n%s", item.Diff("as changed by "))
	}
	if w.unchanged != nil && !*w.unchanged && item.ChangedBy == nil {
		failf("want the object changed, and no rule changed it")
	}
	if w.object != nil {
		failures = append(failures, compare(w.object, item)...)
	}
	for _, part := range w.warnings {
		if !anyContains(item.Warnings, part) {
			failf("want a warning with %q, got %d others", part, len(item.Warnings))
		}
	}
	if w.warnings != nil && len(w.warnings) == 0 && item.Warnings != nil {
		failf("want no warning, got %d", len(item.Warnings))
	}
	return failures
}

func anyContains(texts []string, part string) bool {
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, part) })
}
