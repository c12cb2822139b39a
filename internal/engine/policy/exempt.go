package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/display"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/yamldoc"
)

// An Exemption lets some requests past some rules. Every field that is set must hold.
type Exemption struct {
	// Rules is nil for all of them.
	Rules []string
	// In these three, a name that ends in * is a prefix.
	Namespaces, Users, Groups         []string
	NamespaceSelector, ObjectSelector *metav1.LabelSelector
	// Until is the last moment at which it holds, or zero.
	Until  time.Time
	Reason string
}

// HasEnded reports whether an exemption's time is over.
func (e *Exemption) HasEnded(now time.Time) bool { return !e.Until.IsZero() && now.After(e.Until) }

func readExemption(node, rules *yaml.Node) (e Exemption, _ error) {
	err := yamldoc.Fields{
		"rules":             yamldoc.AtMost(MaxListed, yamldoc.Texts(&e.Rules)),
		"namespaces":        readPatterns(&e.Namespaces, func(pattern string) error { return resource.Exclusions{pattern}.Validate() }),
		"users":             readPatterns(&e.Users, checkPattern),
		"groups":            readPatterns(&e.Groups, checkPattern),
		"namespaceSelector": readNarrowing(&e.NamespaceSelector, "namespace"),
		"objectSelector":    readNarrowing(&e.ObjectSelector, "object"),
		"until":             yamldoc.Time(&e.Until, 24*time.Hour-time.Nanosecond),
		"reason":            yamldoc.Text(&e.Reason),
	}.Read(node)
	if err != nil {
		return e, err
	}
	isForAll := e.Namespaces == nil && e.NamespaceSelector == nil && e.Users == nil && e.Groups == nil && e.ObjectSelector == nil
	if isForAll && e.Until.IsZero() && e.Rules == nil {
		return e, yamldoc.Errorf(node, "this would exempt every request; give namespaces, users, groups, a selector, rules or until")
	}
	return e, checkRuleNames(yamldoc.Get(node, "rules"), rules)
}

// readNarrowing reads a selector that must leave something out.
func readNarrowing(into **metav1.LabelSelector, what string) yamldoc.Reader {
	return func(node *yaml.Node) error {
		*into = &metav1.LabelSelector{}
		if err := readSelector(*into)(node); err != nil || (*into).Size() > 0 {
			return err
		}
		return yamldoc.Errorf(node, "the selector is empty, and would exempt every %s", what)
	}
}

func checkRuleNames(named, rules *yaml.Node) error {
	if named == nil || rules == nil {
		return nil
	}
	known := map[string]bool{}
	for _, rule := range rules.Content {
		if name := yamldoc.Get(rule, "name"); name != nil {
			known[name.Value] = true
		}
	}
	for _, name := range named.Content {
		if !known[name.Value] {
			hint := display.Hint(name.Value, slices.Sorted(maps.Keys(known)))
			return yamldoc.Errorf(name, "the policy has no rule %s%s", yamldoc.Quote(name.Value), hint)
		}
	}
	return nil
}

func readPatterns(into *[]string, check func(string) error) yamldoc.Reader {
	return yamldoc.AtMost(MaxListed, yamldoc.List(yamldoc.Scalar(func(pattern string) error {
		*into = append(*into, pattern)
		return check(pattern)
	})))
}

func checkPattern(pattern string) error {
	if name := strings.TrimSuffix(pattern, "*"); name == "" || strings.Contains(name, "*") {
		return fmt.Errorf("%s is neither a name nor a prefix such as system:serviceaccount:ci:*", yamldoc.Quote(pattern))
	}
	return nil
}
