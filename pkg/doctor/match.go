package doctor

import (
	"cmp"
	"fmt"
	"slices"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	apirules "k8s.io/apiserver/pkg/admission/plugin/webhook/predicates/rules"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/celtree"
	"graft.sh/graft/internal/kube/resource"
)

// A sample is a request that the API server might get.
type sample struct {
	resource  resource.Name
	operation apiserver.Operation
	// namespace is ignored for a cluster-scoped resource.
	namespace, name, user string
	labels                map[string]string
	// object, if set, is the whole object. Otherwise only its metadata is known.
	object string
	// typicalName says that the name stands for all of its kind. Otherwise it is an
	// example, and a condition that leaves it out may take in another.
	typicalName bool
	// anywhere says that the namespace is an example too. It passes over both
	// selectors: some namespace and object will meet them.
	anywhere bool
}

// Certainty is ordered so that the worst of several answers is the greatest.
type certainty int

const (
	no      certainty = iota
	unknown           // it rests on something that could not be read
	maybe             // it rests on what a real request would hold
	yes
)

// An answer says whether a webhook would be sent a request.
type answer struct {
	certainty certainty
	why       string
	// samples are those that got this answer.
	samples []sample
}

// askAny returns the worst answer to some samples.
func (s *Snapshot) askAny(w *webhook, samples []sample) (worst answer) {
	for _, req := range samples {
		switch a := s.ask(w, req); {
		case a.certainty > worst.certainty:
			worst = answer{a.certainty, a.why, []sample{req}}
		case a.certainty == worst.certainty && a.certainty != no:
			worst.samples = append(worst.samples, req)
		}
	}
	return worst
}

// ask decides as the API server does: by rules, selectors, and then conditions.
func (s *Snapshot) ask(w *webhook, req sample) answer {
	t := req.complete()
	if !w.matchesRules(t, req) {
		return answer{}
	}
	selected := answer{certainty: yes}
	if !req.anywhere {
		if !apiserver.Selects(w.ObjectSelector, labels.Set(req.labels)) {
			return answer{}
		}
		selected = s.selectsNamespace(w.NamespaceSelector, req)
		if selected.certainty == no {
			return answer{}
		}
	}
	if conditions := w.meetsConditions(t, req); conditions.certainty < selected.certainty {
		return conditions
	}
	return selected
}

// complete returns the sample's type, and gives it the namespace that goes with that.
func (req *sample) complete() resource.Type {
	t, builtin := req.resource.Builtin()
	switch {
	case !builtin:
		return resource.Type{Group: req.resource.Group, Version: "*", Resource: req.resource.Resource, Kind: "Custom"}
	case t.Name() == resource.Namespaces:
		req.namespace = req.name
	case t.ClusterScoped:
		req.namespace = ""
	}
	return t
}

// equivalents are the other ways in which a supported cluster serves a resource.
var equivalents = map[string]schema.GroupVersion{
	"horizontalpodautoscalers.autoscaling": {Group: "autoscaling", Version: "v1"},
	"events":                               {Group: "events.k8s.io", Version: "v1"},
	"events.events.k8s.io":                 {Version: "v1"},
}

func (w *webhook) matchesRules(t resource.Type, req sample) bool {
	if t.Group == admissionregistrationv1.GroupName {
		return false // the API server keeps these from webhooks
	}
	return slices.ContainsFunc(w.Rules, func(rule admissionregistrationv1.RuleWithOperations) bool {
		if t.Version == "*" { // which versions a custom resource has is not known
			rule.APIVersions = []string{"*"}
		}
		matches := func(of schema.GroupVersionResource) bool {
			attributes := admission.NewAttributesRecord(nil, nil, schema.GroupVersionKind{}, req.namespace, req.name, of,
				req.resource.Subresource, admission.Operation(req.operation), nil, false, nil)
			return (&apirules.Matcher{Rule: rule, Attr: attributes}).Matches()
		}
		if matches(t.GroupVersionResource()) {
			return true
		}
		other, has := equivalents[t.Name().String()]
		return has && *w.MatchPolicy == admissionregistrationv1.Equivalent && matches(other.WithResource(t.Resource))
	})
}

func (s *Snapshot) selectsNamespace(selector *metav1.LabelSelector, req sample) answer {
	set, known := s.namespaces[req.namespace]
	if req.resource == resource.Namespaces && req.operation != apiserver.Delete {
		set, known = req.labels, true
	}
	set = labels.Merge(set, labels.Set{corev1.LabelMetadataName: req.namespace})
	// Of a namespace that was not read, only the label with its name is certain.
	byName := &metav1.LabelSelector{MatchLabels: map[string]string{}}
	if name, ok := selector.MatchLabels[corev1.LabelMetadataName]; ok {
		byName.MatchLabels[corev1.LabelMetadataName] = name
	}
	byName.MatchExpressions = slices.DeleteFunc(slices.Clone(selector.MatchExpressions), func(term metav1.LabelSelectorRequirement) bool {
		return term.Key != corev1.LabelMetadataName
	})
	switch {
	case req.namespace == "":
		return answer{certainty: yes}
	case !known && byName.Size() != selector.Size() && apiserver.Selects(byName, set) && s.whyUnread(namespaces, "") != "":
		why := fmt.Sprintf("it depends on the labels of namespace %s: %s", req.namespace, s.whyUnread(namespaces, ""))
		return answer{certainty: unknown, why: why}
	case apiserver.Selects(selector, set):
		return answer{certainty: yes}
	default:
		return answer{}
	}
}

// meetsConditions is no if any condition is false, whatever the others give.
func (w *webhook) meetsConditions(t resource.Type, req sample) answer {
	result := answer{certainty: yes}
	if len(w.conditions) == 0 {
		return result
	}
	request := jsontree.Literal(req.review(t)).Get("request")
	for i, condition := range w.conditions {
		name := w.MatchConditions[i].Name
		if condition == nil {
			result = answer{certainty: maybe, why: fmt.Sprintf("only the API server can evaluate its condition %q", name)}
			continue
		}
		switch holds, err := condition.Holds(request); {
		case req.object == "" && readsBeyondIdentity(condition):
			result = answer{certainty: maybe, why: fmt.Sprintf("its condition %q depends on the object", name)}
		case err != nil:
			result = answer{certainty: maybe, why: fmt.Sprintf("its condition %q fails on such a request", name)}
		case !holds && req.object == "" && !req.typicalName && reads(condition, "name"):
			result = answer{certainty: maybe, why: fmt.Sprintf("its condition %q depends on the object's name", name)}
		case !holds && req.anywhere && reads(condition, "namespace"):
			result = answer{certainty: maybe, why: fmt.Sprintf("its condition %q depends on the namespace", name)}
		case !holds:
			return answer{}
		}
	}
	return result
}

func objectReads(condition *celtree.MatchCondition) [][]string {
	return slices.Concat(condition.Reads[celtree.Object], condition.Reads[celtree.OldObject])
}

func isMetadata(path []string, field string) bool {
	return slices.Equal(path, []string{"metadata", field})
}

// readsBeyondIdentity reports whether a condition reads more of the object than its name and namespace.
func readsBeyondIdentity(condition *celtree.MatchCondition) bool {
	return slices.ContainsFunc(objectReads(condition), func(path []string) bool {
		return !isMetadata(path, "name") && !isMetadata(path, "namespace")
	})
}

// reads reports whether a condition reads the name or the namespace, of the object or the request.
func reads(condition *celtree.MatchCondition, field string) bool {
	return slices.ContainsFunc(objectReads(condition), func(path []string) bool { return isMetadata(path, field) }) ||
		slices.ContainsFunc(condition.Reads[celtree.Request], func(path []string) bool { return len(path) == 0 || path[0] == field })
}

func (req sample) review(t resource.Type) string {
	a := apiserver.Request{Resource: req.resource, Operation: req.operation, Namespace: req.namespace, User: req.user}
	a.Object = cmp.Or(req.object, toJSON(metav1.PartialObjectMetadata{
		TypeMeta:   metav1.TypeMeta{APIVersion: t.GroupVersionResource().GroupVersion().String(), Kind: t.Kind},
		ObjectMeta: metav1.ObjectMeta{Namespace: req.namespace, Name: req.name, Labels: req.labels},
	}))
	if req.operation != apiserver.Create {
		a.OldObject = a.Object
	}
	return a.Review()
}
