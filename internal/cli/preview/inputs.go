package preview

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/cli/manifest"
	"graft.sh/graft/internal/engine/lineage"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/serve/caches"
	"graft.sh/graft/internal/serve/copies"
)

// inputs are the manifests being previewed. They implement engine.Cluster, so that policies find
// namespaces, lookups and owners among them.
type inputs struct {
	options *Options
	// set has the policies, and enforced has them with none in mode Warn.
	set, enforced *admit.Set
	// custom holds what the inputs' CRDs define.
	custom  map[schema.GroupKind]resource.Type
	kinds   map[resource.Name]string
	objects map[objectKey]string
	// namespaces are those that hold some object.
	namespaces map[string]bool
	assumed    []string // namespaces that are not among the inputs
	// admitting is the object whose request is in progress. If that creates it, lists leave it out.
	admitting objectKey
	creating  bool
	copying   bool
}

type objectKey struct {
	of              resource.Name
	namespace, name string
}

func newInputs(options *Options, objects []manifest.Object) *inputs {
	in := &inputs{
		options: options, set: admit.NewSet(options.Policies...),
		custom:     map[schema.GroupKind]resource.Type{},
		kinds:      map[resource.Name]string{},
		objects:    map[objectKey]string{},
		namespaces: map[string]bool{},
	}
	for _, object := range objects {
		if spec := jsontree.Literal(object.JSON).Get("spec"); object.Kind.Kind == "CustomResourceDefinition" {
			t := resource.Type{
				Group: spec.Get("group").Str(), Resource: spec.At("names", "plural").Str(),
				Kind: spec.At("names", "kind").Str(), ClusterScoped: spec.Get("scope").Str() == "Cluster",
			}
			in.custom[schema.GroupKind{Group: t.Group, Kind: t.Kind}] = t
		}
	}
	for _, object := range objects {
		key := in.place(object)
		in.store(key, withDefaults(key, object.JSON))
	}
	return in
}

// place returns where an object would be stored.
func (in *inputs) place(object manifest.Object) objectKey {
	t, known := in.custom[object.Kind.GroupKind()]
	key := objectKey{t.Name(), cmp.Or(object.Namespace, in.options.Namespace), object.Name}
	if !known {
		key.of = resource.ForKind(object.Kind.GroupKind())
		t, _ = key.of.Builtin()
	}
	if t.ClusterScoped {
		key.namespace = ""
	}
	return key
}

func (in *inputs) store(key objectKey, object string) {
	in.objects[key], in.namespaces[key.namespace] = object, true
	in.kinds[key.of] = jsontree.Literal(object).Get("kind").Str()
}

func (in *inputs) find(of resource.Name, namespace, name string) string {
	// A custom resource whose CRD is not among the inputs has an unknown scope, so place took it to be
	// namespaced. Look for it in the default namespace.
	if _, builtin := of.Builtin(); !builtin && namespace == "" {
		namespace = in.options.Namespace
	}
	return cmp.Or(in.objects[objectKey{of, namespace, name}], in.objects[objectKey{of, "", name}])
}

// copyOf returns what a policy would copy to a namespace under some name, or "".
func (in *inputs) copyOf(ctx context.Context, of resource.Name, namespace, name string) string {
	source := jsontree.Literal(cmp.Or(in.objects[objectKey{of, in.options.Home, name}], "null"))
	if source.At("metadata", "labels", policy.CopyLabel).Str() != "true" || in.options.Exclude.Has(namespace) || in.copying {
		return ""
	}
	in.copying = true // a policy's when may look up its own copy
	defer func() { in.copying = false }()
	text, _ := in.Get(ctx, resource.Selection{Resource: resource.Namespaces}, "", namespace) // only a Secret gives an error
	now := cmp.Or(in.options.Now, time.Now())
	for _, p := range in.options.Policies {
		if text == "" || p.Warn || !slices.Contains(p.Copies, resource.Selection{Resource: of, Name: name}) {
			continue
		}
		if wanted, _ := copies.Narrow(p, in.isNamespaced).Concerns(ctx, jsontree.Literal(text), in, now); wanted {
			return copies.Of(source, in.options.Home, namespace, p.Name)
		}
	}
	return ""
}

// isNamespaced is for a custom resource. Like place, it takes one whose CRD is not among the inputs to be so.
func (in *inputs) isNamespaced(name resource.Name) bool {
	for _, t := range in.custom {
		if t.Name() == name {
			return !t.ClusterScoped
		}
	}
	return true
}

func (in *inputs) Get(ctx context.Context, selection resource.Selection, namespace, name string) (string, error) {
	of := selection.Resource
	object := in.find(of, namespace, name)
	if object == "" && namespace != "" {
		object = in.copyOf(ctx, of, namespace, name)
	}
	switch {
	case object != "" && of == resource.Secrets:
		metadata, err := metadataOf(object)
		return caches.SummariseSecret(metadata), err
	case object == "" && of == resource.Namespaces && in.holdsObjectsIn(name):
		if !slices.Contains(in.assumed, name) {
			in.assumed = append(in.assumed, name)
		}
		const bare = `{"apiVersion":"v1","kind":"Namespace","metadata":{"name":%s,"labels":{"kubernetes.io/metadata.name":%[1]s}}}`
		return fmt.Sprintf(bare, jsontree.Text(name).JSON()), nil
	default:
		return object, nil
	}
}

func (in *inputs) List(ctx context.Context, selection resource.Selection, namespace string) (objects []string, _ error) {
	keys := map[objectKey]bool{}
	for key := range in.objects {
		if key.of != selection.Resource || (in.creating && key == in.admitting) {
			continue
		}
		if namespace == "" || key.namespace == "" || key.namespace == namespace {
			keys[key] = true
		}
		if key.namespace == in.options.Home {
			keys[objectKey{key.of, cmp.Or(namespace, in.admitting.namespace), key.name}] = true // it may have a copy there
		}
	}
	for key := range keys {
		object, err := in.Get(ctx, selection, key.namespace, key.name)
		if err != nil {
			return nil, err
		}
		if object != "" && (!in.creating || key != in.admitting) {
			objects = append(objects, object)
		}
	}
	return objects, nil
}

func (in *inputs) holdsObjectsIn(namespace string) bool {
	return namespace != "" && (namespace == in.admitting.namespace || namespace == in.options.Namespace || in.namespaces[namespace])
}

func (in *inputs) Controller(_ context.Context, of lineage.Reference, _ bool) (string, error) {
	return in.find(of.Resource, of.Namespace, of.Name), nil
}

func (in *inputs) Owner(_ context.Context, owner lineage.Reference, _ policy.OwnerKeys) (string, error) {
	of, namespace, name, uid := owner.Resource, owner.Namespace, owner.Name, owner.UID
	if t, known := in.custom[schema.GroupKind{Group: of.Group, Kind: owner.Kind}]; known {
		of = t.Name()
	}
	object := in.find(of, namespace, name)
	if object == "" && owner.Kind != "" {
		return "", lineage.ErrClosed
	} else if object == "" {
		return "", nil
	}
	metadata, err := metadataOf(object)
	if uid != "" && metadata.UID != "" && uid != string(metadata.UID) {
		return "", err
	}
	// Manifests seldom have a uid, so make one up. The walk up the owners needs it to notice a cycle.
	metadata.UID = cmp.Or(metadata.UID, types.UID(of.String()+"/"+name))
	metadata.Namespace = namespace
	return caches.SummariseOwner(metadata, policy.OwnerKeys{Labels: []string{"*"}, Annotations: []string{"*"}}), err
}

func metadataOf(object string) (*metav1.PartialObjectMetadata, error) {
	metadata := &metav1.PartialObjectMetadata{}
	return metadata, json.Unmarshal([]byte(object), metadata)
}

func (in *inputs) Kind(of resource.Name) string { return in.kinds[of] }

func (in *inputs) Call(_ context.Context, call *policy.Call, _ policy.Question) (string, error) {
	if answer, ok := in.options.Answers[call.Name]; ok {
		return answer, nil
	}
	return "", fmt.Errorf("nothing is called offline; give the answer with --call %s=JSON or, in a test, with calls", call.Name)
}
