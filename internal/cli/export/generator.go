package export

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/celtree"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
)

// A generator writes the CEL of one admission policy, for one resource of one match.
type generator struct {
	policy *engine.Policy
	match  *policy.Match
	target policy.Target
	// object is the object as it arrives.
	object place

	// rule is the one that is being written.
	rule       *engine.Rule
	variables  []variable
	translated map[string]translation
	// refusals is shared by all generators. After a refusal the code is of no use, but more are looked for.
	refusals *[]Refusal
}

type variable struct {
	name string
	code code
}

func newGenerator(p *engine.Policy, match *policy.Match, target policy.Target, refusals *[]Refusal) *generator {
	return &generator{
		policy: p, match: match, target: target, refusals: refusals, translated: map[string]translation{},
		object: place{value{code: expr.Object}, path{}, shape.Of(target.Resource)},
	}
}

// refuse says why the present rule cannot be exported. Only a rule's first reason is kept, since others may follow from it.
func (g *generator) refuse(format string, args ...any) {
	if !slices.ContainsFunc(*g.refusals, func(r Refusal) bool { return r.Policy == g.policy.Name && r.Rule == g.rule.Name }) {
		*g.refusals = append(*g.refusals, Refusal{g.policy.Name, g.rule.Name, fmt.Sprintf(format, args...)})
	}
}

func (g *generator) oldObject() place { return g.object.holding(value{code: expr.OldObject}) }

func (g *generator) isNamespace() bool {
	return resource.Parent(g.target.Resource) == resource.Namespaces
}

func (g *generator) isNamespaced() bool {
	t, builtin := resource.Parent(g.target.Resource).Builtin()
	return builtin && !t.ClusterScoped
}

func (g *generator) covers(operation apiserver.Operation) bool {
	return slices.Contains(g.target.Operations, operation)
}

func (g *generator) define(name string, c code) code {
	g.check(c)
	g.variables = append(g.variables, variable{name, c})
	return code(expr.Variables + "." + name)
}

// freeName returns a name that none of the policy's own variables has.
func (g *generator) freeName(name string) string {
	name = strings.NewReplacer("-", "_", ".", "_").Replace(name)
	for slices.ContainsFunc(g.policy.Variables, func(v expr.Variable) bool { return v.Name == name }) {
		name += "_"
	}
	return name
}

// variable defines a variable, unless it has been defined. A constant needs none.
func (g *generator) variable(name string, write func() code) code {
	name = g.freeName(name)
	if slices.ContainsFunc(g.variables, func(v variable) bool { return v.name == name }) {
		return code(expr.Variables + "." + name)
	}
	c := write()
	if c == yes || c == no {
		return c
	}
	return g.define(name, c)
}

// ruleVariable defines a variable for the present rule. A rule's name has no _, so __ keeps it apart from others.
func (g *generator) ruleVariable(what string, c code) code {
	return g.variable(what+"__"+g.rule.Name, func() code { return c })
}

// spares is [engine.Policy.Spares].
func spares(p *engine.Policy) code {
	if p.MindsFinalizers {
		return and(isBeingDeleted(), onlyReleases())
	}
	const keepsOwners = "object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences"
	return and("request.operation == 'UPDATE'", or(isBeingDeleted(), keepsOwners), onlyReleases())
}

func isBeingDeleted() code {
	return and("request.operation == 'UPDATE'", "oldObject.?metadata.?deletionTimestamp.hasValue()")
}

// onlyReleases is [apiserver.Write.OnlyReleases].
func onlyReleases() code {
	const now, before = "object.metadata[?list].orValue([])", "oldObject.metadata[?list].orValue([])"
	return let("lists", choose(isByController("generic-garbage-collector"), "['finalizers', 'ownerReferences']", "['finalizers']"), and(
		"lists.exists(list, size("+now+") < size("+before+"))",
		"lists.all(list, "+now+".all(e, e in "+before+"))",
		"[object, oldObject].all(o, o.all(k, k == 'metadata' || object[?k] == oldObject[?k]))",
		"[object, oldObject].all(o, o.metadata.all(k, k in lists + ['managedFields', 'resourceVersion', 'generation']"+
			" || object.metadata[?k] == oldObject.metadata[?k]))"))
}

func isByController(account string) code {
	return username + " in " + quoteAll(apiserver.ControllerUsers(account)...)
}

// isMirrorPod is [apiserver.Write.IsMirrorPod].
func (g *generator) isMirrorPod() code {
	if resource.Parent(g.target.Resource) != resource.Pods {
		return no
	}
	return g.variable("is_mirror_pod", func() code {
		return and(codef("%s.startsWith('system:node:')", username), "'system:nodes' in "+groups, "object != null",
			g.object.at("metadata", "annotations", corev1.MirrorPodAnnotationKey).exists())
	})
}

const (
	username code = "request.userInfo.?username.orValue('')"
	groups   code = "request.userInfo.?groups.orValue([])"
)

// exempt holds if an exemption lets an object past the present rule.
func (g *generator) exempt(object place) code {
	var reasons []code
	for _, e := range g.policy.Exempt {
		if e.Rules != nil && !slices.Contains(e.Rules, g.rule.Name) {
			continue
		}
		if !e.Until.IsZero() {
			g.refuse("an exemption from it has a date, and the API server's policies have no clock")
		}
		terms := []code{isListed("request.?namespace.orValue('')", e.Namespaces), isListed(username, e.Users)}
		if e.Groups != nil {
			terms = append(terms, codef("%s.exists(group, %s)", groups, isListed("group", e.Groups)))
		}
		if e.ObjectSelector != nil && !apiserver.CarriesParent(g.target.Resource) {
			continue
		}
		switch {
		case e.NamespaceSelector == nil:
		case g.isNamespaced():
			terms = append(terms, selects(e.NamespaceSelector, place{value: value{code: dyn(expr.NamespaceObject)}}))
		default:
			g.refuse("an exemption from it has a namespaceSelector, and %s may be in no namespace", g.target.Resource)
		}
		reasons = append(reasons, and(append(terms, selects(e.ObjectSelector, object))...))
	}
	return or(reasons...)
}

// isListed holds if some names, or prefixes that end in *, take in a text. Nil takes in any.
func isListed(text code, patterns resource.Exclusions) code {
	if patterns == nil {
		return yes
	}
	names, prefixes := patterns.Split()
	var terms []code
	if names != nil {
		terms = append(terms, text+" in "+quoteAll(names...))
	}
	for _, prefix := range prefixes {
		terms = append(terms, codef("%s.startsWith(%s)", text, quote(prefix)))
	}
	return or(terms...)
}

func selects(selector *metav1.LabelSelector, object place) code {
	return code(celtree.Selects(apiserver.Terms(selector), string(object.code.atom())))
}

// policyWhen translates the policy's own when.
func (g *generator) policyWhen(v view) translation {
	name := "applies"
	switch {
	case v.asCreate:
		name += "_as_created"
	case v.stored:
		name += "_as_stored"
	}
	t := g.condition(g.policy.When, v)
	t.code = g.variable(name, func() code { return t.code })
	return t
}
