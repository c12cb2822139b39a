// Package preview shows what admission would do to manifests, with no cluster.
package preview

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/cli/manifest"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

// Options configure a preview.
type Options struct {
	// Policies are sorted by name.
	Policies []*engine.Policy
	// Namespace is for objects that name none.
	Namespace string
	// Home is Graft's namespace, where the sources of copies are.
	Home    string
	Exclude resource.Exclusions
	User    string
	Groups  []string
	// Now is zero for the present.
	Now time.Time
	// Stores is set unless rules are to see a dry run.
	Stores bool
	// Old are stored objects. One that has the name of a manifest makes that an UPDATE.
	Old []manifest.Object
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
	Before, After string
	// Stored is After with those defaults.
	Stored string
	// Matched is set if some policy was asked. ChangedBy and Reached name rules, as policy/rule.
	Matched                          bool
	ChangedBy, Reached               []string
	Warnings, Refusals, Explanations []string
	// Faults are the failures of policies. Those of a policy that fails closed are among the Refusals too.
	Faults []string
	// Trial is what would become of the object if the policies in Warn mode were enforced,
	// or nil if they would change nothing.
	Trial *Item
}

// Run admits each object, and answers each AdmissionReview. It also returns the
// namespaces whose labels were needed and had to be assumed.
func Run(ctx context.Context, options Options, objects []manifest.Object) (items []Item, assumed []string, err error) {
	in := newInputs(&options, slices.Concat(slices.DeleteFunc(slices.Clone(objects), IsReview), options.Old))
	old := map[objectKey]*manifest.Object{}
	for _, object := range options.Old {
		old[in.place(object)] = &object
	}
	if len(old) > 0 && !slices.ContainsFunc(objects, func(object manifest.Object) bool { return old[in.place(object)] != nil }) {
		return nil, nil, errors.New("--old has no object with the kind, namespace and name of a manifest")
	}
	// Admit Namespaces first, because the labels that policies give them decide which namespace
	// selectors match the other objects.
	results := make([][]Item, len(objects))
	for _, namespaces := range []bool{true, false} {
		for i, object := range objects {
			key := in.place(object)
			if (key.of == resource.Namespaces) != namespaces {
				continue
			}
			s, err := in.submit(Request{Object: &object, OldObject: old[key]})
			if err != nil {
				return nil, nil, fmt.Errorf("%s: %w", object.Source, err)
			}
			results[i] = in.admitWithPod(ctx, s)
		}
	}
	return slices.Concat(results...), in.assumed, nil
}

// Stored returns a World that holds some manifests, and the requests that would create them.
func Stored(ctx context.Context, options Options, objects []manifest.Object) (World, []admit.Submission, error) {
	in := newInputs(&options, objects)
	var requests []admit.Submission
	for _, object := range objects {
		s, err := in.submit(Request{Object: &object})
		if err != nil {
			return World{in}, nil, fmt.Errorf("%s: %w", object.Source, err)
		}
		if s.Resource == resource.Namespaces {
			in.admitWithPod(ctx, s) // for the labels that policies give it
		}
		requests = append(requests, s.Submission)
	}
	return World{in}, requests, nil
}

// A World is the objects of a cluster, in which requests are tried one after another. None of them is stored.
type World struct{ in *inputs }

// NewWorld returns one in which some objects are stored. Of the options, only the Policies and the Namespace count.
func NewWorld(options Options, stored []manifest.Object) World {
	return World{newInputs(&options, stored)}
}

// Cluster answers what policies ask of the World.
func (w World) Cluster() engine.Cluster { return w.in }

// Assumed returns the namespaces whose labels the Cluster was asked for, and lacks.
func (w World) Assumed() []string { return w.in.assumed }

// Admit runs one request.
func (w World) Admit(ctx context.Context, options Options, request Request) (Item, error) {
	in := *w.in
	in.options = &options
	if old := request.OldObject; old != nil {
		key := in.place(*old)
		before, wasStored := in.objects[key]
		in.store(key, withDefaults(key, old.JSON))
		defer func() {
			if in.objects[key] = before; !wasStored {
				delete(in.objects, key)
			}
		}()
	}
	s, err := in.submit(request)
	if err != nil {
		return Item{}, err
	}
	return in.admitUnder(ctx, in.set, s), nil
}

func withDefaults(key objectKey, object string) string {
	tree := jsontree.Literal(object)
	if key.namespace != "" {
		tree.Ensure("metadata").Set("namespace", jsontree.Text(key.namespace))
	}
	apiserver.Default(key.of, tree)
	if key.of == resource.Pods {
		apiserver.AddDefaultTolerations(tree)
	}
	return tree.JSON()
}

func (in *inputs) admitWithPod(ctx context.Context, s submission) []Item {
	key, item := s.key, in.admit(ctx, s)
	if item.Refusals != nil || s.Object == "" || s.Resource != key.of {
		return []Item{item}
	}
	in.store(key, item.Stored)
	created := pod.CreatedBy(jsontree.Literal(item.After), key.namespace)
	if !in.options.Pods || created == nil || key.of.Resource == "podtemplates" {
		return []Item{item}
	}
	// Store the ReplicaSet or Job in between, so that a lineage rule can get from the Pod to the
	// workload.
	if via := created.Via; via != nil {
		kind := resource.KindOf(via).GroupKind()
		in.store(objectKey{resource.ForKind(kind), key.namespace, via.At("metadata", "name").Str()}, via.JSON())
	}
	podKey := objectKey{of: resource.Pods, namespace: key.namespace}
	podItem := in.admit(ctx, submission{
		key: podKey, title: "Pod of " + s.title, written: created.Written.JSON(),
		Submission: admit.Submission{
			Resource: resource.Pods, Namespace: key.namespace, Object: withDefaults(podKey, created.Submitted.JSON()),
			User: created.Creator, Options: s.Options, Stores: s.Stores,
		},
	})
	return []Item{item, podItem}
}

func (in *inputs) admit(ctx context.Context, s submission) Item {
	item := in.admitUnder(ctx, in.set, s)
	if !slices.ContainsFunc(in.options.Policies, func(p *engine.Policy) bool { return p.Warn && p.Mutates }) {
		return item
	}
	if in.enforced == nil {
		var mutating []*engine.Policy
		for _, p := range in.options.Policies {
			only := *p
			only.Validates = false
			mutating = append(mutating, &only)
		}
		in.enforced = admit.NewSet(mutating...).Enforced()
	}
	if trial := in.admitUnder(ctx, in.enforced, s); trial.Refusals == nil && !slices.Equal(trial.ChangedBy, item.ChangedBy) {
		item.Trial = &trial
	}
	return item
}

func (in *inputs) admitUnder(ctx context.Context, set *admit.Set, s submission) Item {
	key, written, defaulted := s.key, s.written, s.Object
	in.admitting, in.creating = key, s.Operation() == apiserver.Create && s.Resource == key.of
	item := Item{Title: s.title, Before: written, After: written, Stored: defaulted}
	if in.options.Exclude.Has(key.namespace) || (key.of == resource.Namespaces && in.options.Exclude.Has(key.name)) {
		item.Explanations = []string{fmt.Sprintf("namespace %s is excluded from every policy", cmp.Or(key.namespace, key.name))}
		return item
	}
	admission := s.Submission
	admission.Explain = func(policy, rule, outcome string) {
		item.Explanations = append(item.Explanations, strings.TrimSuffix(policy+"/"+rule, "/")+": "+outcome)
	}
	chain := admit.Chain{Set: set, Cluster: in}
	result := chain.Admit(ctx, admission)
	item.Stored, item.Matched, item.Warnings, item.Refusals = result.Object, len(result.Reports) > 0, result.Warnings, result.Refusals()
	item.ChangedBy = result.RulesThat(engine.Changed)
	item.Reached = result.RulesThat(
		engine.Passed, engine.Changed, engine.Refused, engine.Warned, engine.WouldChange, engine.WouldRefuse, engine.Faulted)
	for _, failed := range result.Faults() {
		if item.Faults = append(item.Faults, failed.Fault.Error()); failed.Ignored {
			item.Warnings = append(item.Warnings, "ignored, by failurePolicy: "+failed.Fault.Error())
		}
	}
	if item.ChangedBy != nil {
		if admission.Object, admission.Explain = result.Object, nil; result.Allows() {
			if again := chain.Foresee(ctx, admission); again.Defaultings != nil {
				item.Warnings = append(item.Warnings, fmt.Sprintf(
					"a second pass would change it again, by %s: a rule reads what it or a later rule writes",
					strings.Join(again.RulesThat(engine.Changed), ", ")))
			}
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
		if apiserver.CarriesParent(s.Resource) {
			showStaleDefaults(after, jsontree.Literal(withDefaults(key, after.JSON())), jsontree.Literal(result.Object))
		}
		item.Before, item.After = before.JSON(), after.JSON()
	}
	return item
}

// Unreached returns a warning for each policy that a preview of new objects cannot run.
func Unreached(policies []*engine.Policy) (warnings []string) {
	for _, p := range policies {
		onCreate := slices.ContainsFunc(p.Resources(), func(name resource.Name) bool {
			covers := func(m policy.Match) bool { return m.Covers(name, apiserver.Create) }
			return name.Subresource == "" && slices.ContainsFunc(p.Match, covers)
		})
		if !onCreate {
			const notRun = "policy %q is not run: it matches no CREATE of an object; give --old or an AdmissionReview, or use graft test"
			warnings = append(warnings, fmt.Sprintf(notRun, p.Name))
		}
	}
	return warnings
}
