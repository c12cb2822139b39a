package oracle

import (
	"cmp"
	cryptorand "crypto/rand"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes/scheme"

	"graft.sh/graft/internal/cli/manifest"
	"graft.sh/graft/internal/cli/preview"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/rig"
)

// A trial is one rule, and one object that the server admits without it.
type trial struct {
	t      *testing.T
	kind   *kind
	action string
	value  *value // nil for sidecar and images
	rule   *jsontree.Node
	policy *engine.Policy
	// written is the manifest, and control is what the server makes of that alone.
	written, control *jsontree.Node
}

// TestARuleDoesWhatItSays draws cases, and takes each through the life of its object. A failure
// names its seed, and "-seed N -cases 1" repeats it.
func TestARuleDoesWhatItSays(t *testing.T) {
	kinds := loadKinds(t)
	addCorpus(t, kinds)
	var next, changed atomic.Int64
	var workers sync.WaitGroup
	for range 4 {
		h := newHook(t)
		workers.Go(func() {
			for n := next.Add(1); n <= int64(*cases); n = next.Add(1) {
				own := *seed + uint64(n) - 1 //nolint:gosec // n is positive
				c := draw(t, kinds, rand.New(rand.NewPCG(own, 0)))
				hadEffect, err := c.live(h, fmt.Sprint("case-", own))
				if err != nil {
					t.Errorf("seed %d: %.500s\nrule: %s\nobject: %.1500s", own, err, c.rule.JSON(), c.written.JSON())
				}
				if hadEffect {
					changed.Add(1)
				}
			}
		})
	}
	workers.Wait()
	t.Logf("%d cases, in %d of which the rule changed the object", *cases, changed.Load())
	if *cases >= 100 && changed.Load() < int64(*cases)/4 {
		t.Error("too few rules had an effect")
	}
}

// live takes the object through its life twice: born under the policy, and older than it.
func (c *trial) live(h *hook, name string) (hadEffect bool, err error) {
	young := address{c.kind.Name, h.namespace, name}
	h.policy.Store(c.policy)
	created, err := young.apply(c.t, c.written)
	if err != nil {
		err = c.judgeRefusal(err)
	} else {
		item := c.preview()
		hadEffect = item.ChangedBy != nil
		err = cmp.Or(c.checkOutcome(created, item), c.checkPreview(created.object, item))
		err = cmp.Or(c.age(young, created.object), err)
	}
	if err != nil || (created.object != nil && !hadEffect) {
		return hadEffect, err
	}

	old := address{c.kind.Name, h.namespace, name + "-old"}
	h.policy.Store(nil)
	stored, err := old.apply(c.t, c.written)
	if err != nil {
		return true, nil //nolint:nilerr // such as an address that another object holds
	}
	h.policy.Store(c.policy)
	if err := c.relabel(old, stored.object); err != nil || created.object == nil {
		// In the second case the rule conflicts with the manifest, which can then not be applied again.
		return true, cmp.Or(c.release(old), err)
	}
	if err := c.age(old, stored.object); err != nil {
		return true, fmt.Errorf("for an object older than the policy, %w", err)
	}
	return true, nil
}

// relabel holds the second property for an object that is older than the rule: a new label passes, and changes nothing else.
func (c *trial) relabel(at address, stored *jsontree.Node) error {
	labelled, err := at.merge(c.t, `{"metadata":{"labels":{"relabelled":"yes"}}}`)
	if err != nil {
		return fmt.Errorf("for an object older than the policy, a new label is refused: %w", err)
	}
	return rig.Expect(apiserver.SameBody(labelled.object, stored), "a new label changes an older object to %s", c.focus(labelled.object))
}

// judgeRefusal holds the first property: a rule gets nothing refused by accident.
func (c *trial) judgeRefusal(refusal error) error {
	if strings.Contains(refusal.Error(), `denied the request: policy "p", rule "r"`) {
		return nil
	}
	if c.action == "sidecar" && c.takesNoOtherContainer() {
		return nil // it may still run on Linux, so it must not go without
	}
	if c.action != "set" && c.action != "append" && c.action != "remove" {
		return fmt.Errorf("the creation is refused: %w", refusal)
	}
	// Run on the manifest alone, the rule meets only what the user wrote.
	if c.conflictsWith(c.written) {
		return nil
	}
	return fmt.Errorf("the creation is refused, over something that the server derived: %w", refusal)
}

// conflictsWith reports whether the server refuses a manifest once the rule has been run on it.
func (c *trial) conflictsWith(written *jsontree.Node) bool {
	review := apiserver.Request{Resource: c.kind.Name, Operation: apiserver.Create, Namespace: plain, Object: written.JSON()}.Review()
	request := rig.Try(engine.ParseReview(review)).Must(c.t)
	rig.Must(c.t, chainOf(c.policy).Mutate(c.t.Context(), request).Fault)
	_, err := address{c.kind.Name, plain, "control"}.try(c.t, request.Object)
	return err != nil
}

// takesNoOtherContainer reports whether the server refuses a plain one beside the manifest's own, as it does among host processes.
func (c *trial) takesNoOtherContainer() bool {
	larger := c.written.Clone()
	pod.Spec(larger).Append(pod.Regular, jsontree.Literal(`{"name":"another","image":"i"}`))
	_, err := address{c.kind.Name, plain, "control"}.try(c.t, larger)
	return apierrors.IsInvalid(err)
}

// age holds the second property: no rule blocks a second apply, an edit, a debug container or a deletion.
func (c *trial) age(at address, stored *jsontree.Node) error {
	var failure error
	step := func(what string, err error) {
		if err != nil && failure == nil && !c.isBlockedAnyway(what) {
			failure = fmt.Errorf("%s is refused: %w", what, err)
		}
	}
	_, err := at.send(c.t, dryRun(client().Patch(types.StrategicMergePatchType)), at.name, c.clientSidePatch(at, stored))
	step(clientSide, err)
	_, err = at.apply(c.t, c.written)
	step(serverSide, err)
	_, err = at.merge(c.t, newLabel)
	step("a new label", err)
	if change := c.change(stored); change != "" {
		_, err = at.send(c.t, dryRun(client().Patch(types.StrategicMergePatchType)), at.name, []byte(change))
		step("a change", err)
	}
	if c.kind.Name == resource.Pods {
		step("a debug container", c.debug(at))
	}
	return cmp.Or(c.release(at), failure)
}

// debug lets a set be refused where it has said that it does not fit, or gives every container one name.
func (c *trial) debug(at address) error {
	got, err := at.send(c.t, dryRun(client().Patch(types.StrategicMergePatchType)), at.name+"/ephemeralcontainers", []byte(debugContainer))
	isMeant := c.action == "set" && (isMisfit(got.warnings) || slices.Equal(c.value.path, []string{"name"}))
	if apierrors.IsInvalid(err) && (isMeant || c.takesNoOtherContainer()) {
		return nil
	}
	return err
}

func (c *trial) release(at address) error {
	err := at.delete(c.t)
	if err == nil {
		_, err = at.merge(c.t, `{"metadata":{"finalizers":null}}`)
	}
	if err != nil {
		return fmt.Errorf("its deletion is refused: %w", err)
	}
	return nil
}

const (
	clientSide, serverSide = "a second apply", "a second server-side apply"
	newLabel               = `{"metadata":{"labels":{"edited":"yes"}}}`
	debugContainer         = `{"spec":{"ephemeralContainers":[{"name":"debug","image":"busybox"}]}}`
)

func isMisfit(warnings []string) bool {
	return slices.ContainsFunc(warnings, func(warning string) bool { return strings.Contains(warning, "does not fit: ") })
}

// isBlockedAnyway reports whether a manifest cannot be applied twice even with no policy.
func (c *trial) isBlockedAnyway(step string) bool {
	if step != clientSide && step != serverSide {
		return false
	}
	at := address{c.kind.Name, plain, "twice-" + strings.ToLower(cryptorand.Text())}
	stored, err := at.apply(c.t, c.written)
	if err != nil {
		return false
	}
	if step == clientSide {
		_, err = at.send(c.t, client().Patch(types.StrategicMergePatchType), at.name, c.clientSidePatch(at, stored.object))
	} else {
		_, err = at.apply(c.t, c.written)
	}
	_, _ = at.merge(c.t, `{"metadata":{"finalizers":null}}`)
	_ = at.delete(c.t)
	return err != nil
}

// clientSidePatch is what kubectl apply sends for a manifest that has not changed.
func (c *trial) clientSidePatch(at address, stored *jsontree.Node) []byte {
	typed := rig.Try(scheme.Scheme.New(schema.FromAPIVersionAndKind(stored.Get("apiVersion").Str(), stored.Get("kind").Str()))).Must(c.t)
	meta, manifest := rig.Try(strategicpatch.NewPatchMetaFromStruct(typed)).Must(c.t), at.named(c.written)
	patch, err := strategicpatch.CreateThreeWayMergePatch(manifest, manifest, []byte(stored.JSON()), meta, true)
	if err != nil {
		return []byte("{}") // kubectl cannot patch it either
	}
	return patch
}

// change returns a patch that the server allows for any object of the kind, or "".
func (c *trial) change(stored *jsontree.Node) string {
	switch c.kind.Resource {
	case "pods":
		// A sidecar may have come first, and its image is not the user's to replace.
		containers, sidecar := pod.Spec(stored).Get(pod.Regular).Items(), c.rule.At("sidecar", "container", "name").Str()
		own := slices.IndexFunc(containers, func(container *jsontree.Node) bool { return container.Get("name").Str() != sidecar })
		return fmt.Sprintf(`{"spec":{"containers":[{"name":%s,"image":"app:2"}]}}`, containers[max(own, 0)].Get("name").JSON())
	case "deployments", "daemonsets", "statefulsets", "replicasets", "replicationcontrollers":
		return `{"spec":{"template":{"metadata":{"annotations":{"kubectl.kubernetes.io/restartedAt":"now"}}}}}`
	case "jobs", "cronjobs":
		return `{"spec":{"suspend":true}}`
	case "services":
		return `{"spec":{"publishNotReadyAddresses":true}}`
	default:
		return ""
	}
}

func (c *trial) preview() preview.Item {
	object := manifest.Object{
		Kind: schema.FromAPIVersionAndKind(c.written.Get("apiVersion").Str(), c.written.Get("kind").Str()), Name: "a", JSON: c.written.JSON(),
	}
	options := preview.Options{Policies: []*engine.Policy{c.policy}, Namespace: "n"}
	return rig.Try(preview.NewWorld(options, nil).Admit(c.t.Context(), options, preview.Request{Object: &object})).Must(c.t)
}
