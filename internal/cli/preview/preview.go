// Package preview shows what admission would do to manifests, with no cluster.
package preview

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"graft.sh/graft/internal/cli/manifest"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/simulate"
	"graft.sh/graft/pkg/mutate"
)

// Options configure a preview.
type Options struct {
	// Policies are sorted by name.
	Policies []*mutate.Policy
	// Namespace is for objects that name none.
	Namespace string
	Exclude   resource.Exclusions
	User      string
	// Answers are the JSON that each call gets, by name.
	Answers map[string]string
	// Pods adds the Pod that each workload would create.
	Pods bool
}

// An Item is one object's admission.
type Item struct {
	Title string
	// Before and After are JSON. The API server's defaults, which the preview fills in for the rules
	// to see, are left out of both.
	Before, After                    string
	ChangedBy                        []string
	Warnings, Refusals, Explanations []string
	// Faults are the failures of policies. Those of a policy that fails closed are among the Refusals too.
	Faults []string
	// Trial is what would become of the object if the policies in Warn mode were enforced,
	// or nil if they would change nothing.
	Trial *Item
}

// Run admits each object as if it were being created. It also returns the
// namespaces whose labels were needed and had to be assumed.
func Run(ctx context.Context, options Options, objects []manifest.Object) (items []Item, assumed []string) {
	in := newInputs(&options, objects)
	for _, object := range objects {
		key := in.place(object)
		in.store(key, withDefaults(key, object.JSON))
	}
	// Admit Namespaces first, because the labels that policies give them decide which namespace
	// selectors match the other objects.
	results := make([][]Item, len(objects))
	for _, namespaces := range []bool{true, false} {
		for i, object := range objects {
			if key := in.place(object); (key.of == resource.Namespaces) == namespaces {
				results[i] = in.admitWithPod(ctx, key, object)
			}
		}
	}
	return slices.Concat(results...), in.assumed
}

func withDefaults(key objectKey, object string) string {
	tree := jsontree.Literal(object)
	if key.namespace != "" {
		tree.Ensure("metadata").Set("namespace", jsontree.Text(key.namespace))
	}
	apiserver.Default(key.of, tree)
	if key.of == resource.Pods {
		apiserver.AddDefaultTolerations(tree.Ensure("spec"))
	}
	return tree.JSON()
}

func (in *inputs) admitWithPod(ctx context.Context, key objectKey, object manifest.Object) []Item {
	name := cmp.Or(key.name, jsontree.Literal(object.JSON).At("metadata", "generateName").Str())
	title := fmt.Sprintf("%s %s (%s)", object.Kind.Kind, strings.TrimPrefix(key.namespace+"/"+name, "/"), object.Source)
	item, stored := in.admit(ctx, submission{key, title, in.options.User, object.JSON, withDefaults(key, object.JSON)})
	if item.Refusals != nil {
		return []Item{item}
	}
	in.store(key, stored)
	created := pod.CreatedBy(jsontree.Literal(item.After), key.namespace)
	if !in.options.Pods || created == nil || key.of.Resource == "podtemplates" {
		return []Item{item}
	}
	// Store the ReplicaSet or Job in between, so that a lineage rule can get from the Pod to the
	// workload.
	if via := created.Via; via != nil {
		kind := schema.FromAPIVersionAndKind(via.Get("apiVersion").Str(), via.Get("kind").Str()).GroupKind()
		in.store(objectKey{resource.ForKind(kind), key.namespace, via.At("metadata", "name").Str()}, via.JSON())
	}
	podKey := objectKey{of: resource.Pods, namespace: key.namespace}
	podItem, _ := in.admit(ctx, submission{
		podKey, "Pod of " + title, created.Creator, created.Written.JSON(), withDefaults(podKey, created.Submitted.JSON()),
	})
	if pod.LeavesSelector(jsontree.Literal(stored), pod.Labels(created.Written), pod.Labels(jsontree.Literal(podItem.After))) {
		podItem.Warnings = append(podItem.Warnings,
			"the policies change a label that its workload selects by, so the workload would create Pods without end")
	}
	return []Item{item, podItem}
}

// A submission is an object on its way to admission. Written and defaulted are JSON.
type submission struct {
	key                             objectKey
	title, user, written, defaulted string
}

// admit returns the item, and the object as it would be stored.
func (in *inputs) admit(ctx context.Context, s submission) (Item, string) {
	item, stored := in.admitUnder(ctx, in.options.Policies, s)
	if !slices.ContainsFunc(in.options.Policies, func(p *mutate.Policy) bool { return p.Warn && p.Mutates }) {
		return item, stored
	}
	var enforced []*mutate.Policy
	for _, p := range in.options.Policies {
		mutating := *p
		mutating.Warn, mutating.Validates = false, false
		enforced = append(enforced, &mutating)
	}
	if trial, _ := in.admitUnder(ctx, enforced, s); trial.Refusals == nil && !slices.Equal(trial.ChangedBy, item.ChangedBy) {
		item.Trial = &trial
	}
	return item, stored
}

func (in *inputs) admitUnder(ctx context.Context, policies []*mutate.Policy, s submission) (Item, string) {
	key, written, defaulted := s.key, s.written, s.defaulted
	item := Item{Title: s.title, Before: written, After: written}
	if in.options.Exclude.Has(key.namespace) || (key.of == resource.Namespaces && in.options.Exclude.Has(key.name)) {
		item.Explanations = []string{fmt.Sprintf("namespace %s is excluded from every policy", cmp.Or(key.namespace, key.name))}
		return item, defaulted
	}
	admission := simulate.Admission{Resource: key.of, Namespace: key.namespace, Object: defaulted, User: s.user}
	admission.Explain = func(policy, rule, outcome string) {
		item.Explanations = append(item.Explanations, strings.TrimSuffix(policy+"/"+rule, "/")+": "+outcome)
	}
	result := simulate.Admit(ctx, policies, in, admission)
	item.ChangedBy = result.ChangedBy
	item.Warnings = result.Warnings
	item.Refusals = result.Refusals
	for _, fault := range result.Faults {
		item.Faults = append(item.Faults, fault.Cause.Error())
	}
	if result.ChangedBy != nil {
		admission.Object = result.Object
		admission.Explain = nil
		if again := simulate.Mutate(ctx, policies, in, admission); again.ChangedBy != nil && result.Refusals == nil {
			item.Warnings = append(item.Warnings, fmt.Sprintf(
				"a second pass would change it again, by %s: a rule reads what it or a later rule writes",
				strings.Join(again.ChangedBy, ", ")))
		}
		before, after := jsontree.Literal(written), jsontree.Literal(result.Object)
		for _, name := range pod.MissingVolumes(after) {
			if !slices.Contains(pod.MissingVolumes(before), name) {
				item.Warnings = append(item.Warnings, fmt.Sprintf(
					"the policies leave a mount of volume %q, and no such volume; the API server would refuse the Pod", name))
			}
		}
		if key.of == resource.Secrets {
			apiserver.FoldStringData(before)
		}
		for _, step := range slices.Backward(result.Defaultings) {
			dropDefaults(after, jsontree.Literal(step.After), jsontree.Literal(step.Before))
		}
		dropDefaults(after, jsontree.Literal(defaulted), before)
		showStaleDefaults(after, jsontree.Literal(withDefaults(key, after.JSON())), jsontree.Literal(result.Object))
		item.Before, item.After = before.JSON(), after.JSON()
	}
	return item, result.Object
}

// Unreached returns a warning for each policy that no preview can run.
func Unreached(policies []*mutate.Policy) (warnings []string) {
	for _, p := range policies {
		onCreate := slices.ContainsFunc(p.Resources(), func(name resource.Name) bool {
			covers := func(m policy.Match) bool { return m.Covers(name, apiserver.Create) }
			return name.Subresource == "" && slices.ContainsFunc(p.Match, covers)
		})
		if !onCreate {
			const notRun = "policy %q is not run: preview only creates objects, and it matches no CREATE of one"
			warnings = append(warnings, fmt.Sprintf(notRun, p.Name))
		}
	}
	return warnings
}
