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
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/celtree"
	"graft.sh/graft/internal/kube/resource"
)

// A sample is a made-up request, like one that the API server might get. Rules ask whether a webhook
// would be sent it; nothing is really sent.
type sample struct {
	resource  resource.Name
	operation apiserver.Operation
	// namespace is ignored for a cluster-scoped resource.
	namespace, name, user string
	labels                map[string]string
	// object, if set, is the whole object. Otherwise only its metadata is known.
	object string
	// typicalName is set if real requests have names like this one, so that a condition which rejects
	// the name is taken to reject them all. Otherwise the name is only an example, and such a
	// condition gives maybe.
	typicalName bool
	// anywhere is set if the sample stands for an object in any namespace, with any labels. Both
	// selectors are then skipped, since some object will match them.
	anywhere bool
	// isAuthorised is set if whoever a condition asks about is taken to have the right.
	isAuthorised bool
}

// A certainty is how sure it is that a webhook gets a request. The values are ordered so that the
// worst of several answers is the greatest.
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
		worst = worst.orWorse(s.ask(w, req), req)
	}
	return worst
}

// orWorse takes in the answer to one more sample.
func (a answer) orWorse(next answer, req sample) answer {
	switch {
	case next.certainty > a.certainty:
		return answer{next.certainty, next.why, []sample{req}}
	case next.certainty == a.certainty && next.certainty != no:
		a.samples = append(a.samples, req)
	}
	return a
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

// complete returns the type of the sample's resource, and corrects the sample's namespace to suit it:
// a cluster-scoped object has none, and a Namespace has its own name.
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

// equivalents lists the resources that are also served under a second group or version. With
// matchPolicy: Equivalent, a rule for that one matches too.
var equivalents = map[string]schema.GroupVersion{
	"horizontalpodautoscalers.autoscaling": {Group: "autoscaling", Version: "v1"},
	"events":                               {Group: "events.k8s.io", Version: "v1"},
	"events.events.k8s.io":                 {Version: "v1"},
}

func (w *webhook) matchesRules(t resource.Type, req sample) bool {
	if t.Group == admissionregistrationv1.GroupName {
		return false // the API server never sends admission configuration to a webhook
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
	// If the namespace was not read, the only label known is the one that holds its name. byName is
	// the part of the selector that tests that label.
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

// meetsConditions evaluates the webhook's matchConditions. As in the API server, one false condition
// gives no, even if others fail or cannot be evaluated.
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
		holds, err := condition.Holds(request, authorizer.DecisionAllow)
		otherwise, _ := condition.Holds(request, authorizer.DecisionDeny)
		switch {
		case holds != otherwise && !req.isAuthorised:
			result = answer{certainty: maybe, why: fmt.Sprintf("its condition %q depends on permissions", name)}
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
	var paths [][]string
	for _, read := range slices.Concat(condition.Reads[celtree.Object], condition.Reads[celtree.OldObject]) {
		paths = append(paths, read.Path)
	}
	return paths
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
		slices.ContainsFunc(condition.Reads[celtree.Request], func(read celtree.Read) bool {
			return len(read.Path) == 0 || read.Path[0] == field
		})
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
