package engine

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/celtree"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

// addGuards closes the ways to change a matched object that are no UPDATE of it. A policy
// guards one only if that could make a rule fail, so other policies cost nothing there.
func (p *Policy) addGuards() {
	named := p.Resources()
	for _, parent := range named {
		for _, door := range apiserver.SideDoors(parent) {
			if slices.Contains(named, door) {
				continue // its author means the rules to see it as it is
			}
			rules, paths := p.guard(parent, door)
			for i := range p.Match {
				// A Pod's resources were once fixed, so a rule for its creation is meant to last.
				m := &p.Match[i]
				if rules != nil && (m.Covers(parent, apiserver.Update) || (door == resource.Resize && m.Covers(parent, apiserver.Create))) {
					m.Guards = append(m.Guards, policy.Guard{Resource: door, Parent: parent, Paths: paths})
					p.Rules[door] = rules
				}
			}
		}
	}
}

// guard returns the rules that must judge the requests for a side door, and the paths that they go by.
func (p *Policy) guard(parent, door resource.Name) (rules []*Rule, paths [][]string) {
	onUpdate := slices.ContainsFunc(p.Match, func(m policy.Match) bool { return m.Covers(parent, apiserver.Update) })
	for _, rule := range p.Rules[parent] {
		q, ok := rule.Action.(*Require)
		if !ok {
			continue
		}
		isNeeded := onUpdate && !q.Verdict.Item && q.IsAboutTheRequest()
		switch door.Subresource {
		case "resize":
			isNeeded = isNeeded || p.mayReadResources(rule, q)
		case "scale":
			isNeeded = isNeeded || slices.ContainsFunc(q.Values, func(read celtree.Read) bool { return mayBeReplicas(parent, read) })
		default:
			isNeeded = true // a label may bring the object into the match
		}
		if isNeeded {
			rules, paths = append(rules, rule), append(paths, rule.pathsRead(q)...)
		}
	}
	paths = append(paths, p.labelsSelectedBy(parent)...)
	if door.Subresource == "resize" || door.Subresource == "scale" {
		return rules, paths
	}
	if paths = apiserver.ChangedThrough(door, paths); paths == nil {
		return nil, nil
	}
	return rules, paths
}

// pathsRead returns all that a requirement reads of the object.
func (r *Rule) pathsRead(q *Require) (paths [][]string) {
	for _, read := range q.Values {
		paths = append(paths, read.Path)
	}
	switch {
	case r.EachItem != nil:
		return append(paths, r.EachItem.keys())
	case r.HasEach():
		return append(paths, []string{"spec"})
	default:
		return paths
	}
}

// labelsSelectedBy returns the paths of the labels that bring an object into the policy's match, or out of an exemption.
func (p *Policy) labelsSelectedBy(of resource.Name) (paths [][]string) {
	var terms []metav1.LabelSelectorRequirement
	for _, m := range p.Match {
		if m.Covers(of, apiserver.Update) {
			terms = append(terms, apiserver.Terms(&m.ObjectSelector)...)
			if of == resource.Namespaces {
				terms = append(terms, apiserver.Terms(&m.NamespaceSelector)...)
			}
		}
	}
	for _, e := range p.Exempt {
		terms = append(terms, apiserver.Terms(e.ObjectSelector)...)
		if of == resource.Namespaces {
			terms = append(terms, apiserver.Terms(e.NamespaceSelector)...)
		}
	}
	for _, term := range terms {
		paths = append(paths, []string{"metadata", "labels", term.Key})
	}
	return paths
}

// mayBeReplicas reports whether a read may be of what scaling changes. In a custom resource, that is any number in the spec.
func mayBeReplicas(of resource.Name, read celtree.Read) bool {
	if isCustom(of) && len(read.Path) > 1 {
		return read.Path[0] == "spec" && read.Use != celtree.NoNumber
	}
	return jsontree.Overlap(read.Path, []string{"spec", "replicas"})
}

// mayReadResources reports whether a requirement may read what a resize can change.
func (p *Policy) mayReadResources(rule *Rule, q *Require) bool {
	reads := func(variable string, paths ...[]string) bool {
		return slices.ContainsFunc(slices.Concat(q.Condition.Values(variable), rule.When.Values(variable), p.When.Values(variable)),
			func(read celtree.Read) bool {
				return slices.ContainsFunc(paths, func(path []string) bool { return jsontree.Overlap(read.Path, path) })
			})
	}
	inSpec := func(field string) []string { return []string{"spec", field} }
	// From 1.37 on, the size of a volume in memory can change too.
	if reads(expr.Object, inSpec(pod.Regular), inSpec(pod.Init), inSpec("resources"), inSpec("volumes")) {
		return true
	}
	if rule.EachItem != nil && rule.EachItem.last() == "volumes" {
		return reads(expr.Item, []string{"emptyDir", "sizeLimit"})
	}
	if rule.EachItem != nil && slices.Contains([]string{pod.Regular, pod.Init}, rule.EachItem.last()) {
		return reads(expr.Item, []string{"resources"}, []string{"resizePolicy"})
	}
	return reads(expr.Container, []string{"resources"}, []string{"resizePolicy"}) ||
		(rule.EachItem != nil && rule.EachItem.last() == "resizePolicy")
}
