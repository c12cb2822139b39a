// Package target reads and writes whatever holds a caBundle: a webhook configuration,
// a CRD with a conversion webhook, or an APIService.
package target

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/trust"
)

// A Ref names a target.
type Ref struct {
	Kind Kind   `json:"kind"`
	Name string `json:"name"`
}

func (r Ref) String() string { return fmt.Sprintf("%s %q", r.Kind, r.Name) }

// Pair returns the two webhook configurations that have a name.
func Pair(name string) []Ref { return []Ref{{Mutating, name}, {Validating, name}} }

// A Target is an object that holds bundles, as it was read.
type Target struct {
	Ref
	ResourceVersion string
	Annotations     map[string]string
	Slots           []Slot
	// Bundles holds the CAs of each distinct bundle among the slots.
	Bundles [][]trust.CA
}

// A Slot is one address that the API server dials, with the bundle that it verifies it by.
type Slot struct {
	// Entry is whole for a webhook configuration. The other kinds give only its ClientConfig.
	webhookconfig.Entry
	// Trial, if set, is a path of the API server that it answers by dialling the address.
	Trial string
	// pointer is the JSON Pointer of the bundle.
	pointer string
}

// Read returns nil for a target that does not exist.
func Read(ctx context.Context, client kubernetes.Interface, ref Ref) (*Target, error) {
	result := ref.at(client.Discovery().RESTClient().Get()).Do(ctx)
	err := result.Error()
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	var t *Target
	if err == nil {
		body, _ := result.Raw() // its error is the one above
		t, err = Parse(ref, body)
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", ref, err)
	}
	return t, nil
}

// Parse reads a target's JSON.
func Parse(ref Ref, body []byte) (*Target, error) {
	var object metav1.PartialObjectMetadata
	if err := json.Unmarshal(body, &object); err != nil {
		return nil, err
	}
	slots, err := ref.Kind.slots(body)
	t := &Target{Ref: ref, ResourceVersion: object.ResourceVersion, Annotations: object.Annotations, Slots: slots}
	t.Bundles = bundlesOf(slots)
	return t, err
}

func bundlesOf(slots []Slot) (bundles [][]trust.CA) {
	seen := map[string]bool{}
	for _, slot := range slots {
		if bundle := slot.ClientConfig.CABundle; !seen[string(bundle)] {
			seen[string(bundle)] = true
			bundles = append(bundles, trust.ParseBundle(bundle))
		}
	}
	return bundles
}

// For returns the target with only the slots that point to a Service. The others are someone else's.
func (t *Target) For(namespace, service string) *Target {
	own := *t
	own.Slots = slices.DeleteFunc(slices.Clone(t.Slots), func(slot Slot) bool {
		to := slot.ClientConfig.Service
		return to == nil || to.Namespace != namespace || to.Name != service
	})
	own.Bundles = bundlesOf(own.Slots)
	return &own
}

func (r Ref) at(request *rest.Request) *rest.Request {
	resource := r.Kind.Resource()
	return request.AbsPath("/apis", resource.Group, resource.Version).Resource(resource.Resource).Name(r.Name).
		SetHeader("Accept", runtime.ContentTypeJSON)
}

// Holds reports whether every slot trusts a ledger's CAs, and no other. Order and spacing do not
// count, so that there is no fight with another injector that means the same.
func (t *Target) Holds(ledger *trust.Ledger) bool {
	return !slices.ContainsFunc(t.Bundles, func(bundle []trust.CA) bool { return !ledger.Lists(bundle) })
}

// Write gives every slot a bundle, unless the target has changed since it was read.
func (t *Target) Write(ctx context.Context, client kubernetes.Interface, bundle []byte, dryRun bool) error {
	var changes []webhookconfig.Change
	for _, slot := range t.Slots {
		changes = append(changes, webhookconfig.Change{Path: slot.pointer, Value: bundle})
	}
	request := t.at(client.Discovery().RESTClient().Patch(types.JSONPatchType))
	if dryRun {
		request.Param("dryRun", metav1.DryRunAll)
	}
	if err := webhookconfig.SendPatch(ctx, request, t.ResourceVersion, changes); err != nil {
		return fmt.Errorf("writing %s: %w", t.Ref, err)
	}
	return nil
}

// MaxSize is what a target may take up in etcd, which by default refuses a write above 1.5 MiB.
const MaxSize = 1_500_000

// Room returns how many CAs of some size fit in a target. Every slot has a copy of each.
func (t *Target) Room(caSize int) int {
	free := MaxSize
	for _, slot := range t.Slots {
		free -= slot.Size() - len(slot.ClientConfig.CABundle)
	}
	return free / max(len(t.Slots)*caSize, 1)
}

// Watch calls changed whenever one of the targets changes.
func Watch(client metadata.Interface, refs []Ref, changed func()) (group watch.Group) {
	for _, ref := range refs {
		options := watch.Options{What: ref.String(), Name: ref.Name, Changed: changed}
		group = append(group, watch.Signal(client.Resource(ref.Kind.Resource()), options))
	}
	return group
}
