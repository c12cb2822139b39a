package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
)

// A Request is what one AdmissionReview asks. Rules change its Object in place.
type Request struct {
	// Its Object is nil on DELETE, and its OldObject is null on CREATE.
	apiserver.Write
	Namespace string
	// Fields is the variable request.
	Fields *jsontree.Node
	Options

	size  int
	known *knowledge
}

// Options are what a caller adds to a review.
type Options struct {
	// Now is the time of the request.
	Now time.Time
	// UserUnknown skips the rules that read who made the request.
	UserUnknown bool
	// AnyUpdate takes an update of metadata alone for one that may have changed anything.
	AnyUpdate bool
	// Charge, if set, is told of values beyond the review's own that rules read or build. It may wait for room, or refuse.
	Charge func(ctx context.Context, values int) error
	// Explain, if set, is told why each rule did or did not fire.
	Explain func(policy, rule, outcome string)
	// Mirrored, if set, is told of each image that an images rule rewrites, or finds to be at a mirror already.
	Mirrored func(from, to string)
}

// knowledge is what has been read for one request, however often a policy runs on it.
type knowledge struct {
	namespace *jsontree.Node
	lookups   map[*Policy]*lookups
	// defaults are the values that default rules have added.
	defaults []*jsontree.Node
}

// ParseReview reads an AdmissionReview of admission.k8s.io/v1.
func ParseReview(body string) (*Request, error) {
	review, err := jsontree.ParseRecyclable(body)
	if err != nil {
		return nil, err
	}
	if review.Get("kind").Str() != "AdmissionReview" || review.Get("apiVersion").Str() != "admission.k8s.io/v1" {
		return nil, errors.New("expected an AdmissionReview of admission.k8s.io/v1")
	}
	fields := review.Get("request")
	r := &Request{
		Write: apiserver.Write{
			Resource: resource.Name{
				Group:       fields.At("resource", "group").Str(),
				Resource:    fields.At("resource", "resource").Str(),
				Subresource: fields.Get("subResource").Str(),
			},
			Operation: apiserver.Operation(fields.Get("operation").Str()),
			Object:    fields.Get("object").Detach(), OldObject: fields.Get("oldObject"), UserInfo: fields.Get("userInfo"),
		},
		Namespace: fields.Get("namespace").Str(), Fields: fields, Options: Options{Now: time.Now()},
		size: len(body), known: &knowledge{},
	}
	switch {
	case fields.Get("uid").Str() == "" || r.Resource.Resource == "":
		return nil, errors.New("the review lacks request.uid or request.resource")
	case !slices.Contains([]apiserver.Operation{apiserver.Create, apiserver.Update, apiserver.Delete, apiserver.Connect}, r.Operation):
		return nil, fmt.Errorf("unknown operation %.20q", r.Operation)
	case r.Operation != apiserver.Delete && r.Object.Kind() != jsontree.Object:
		return nil, errors.New("the review lacks request.object")
	case (r.Operation == apiserver.Update || r.Operation == apiserver.Delete) && r.OldObject.Kind() != jsontree.Object:
		return nil, errors.New("the review lacks request.oldObject")
	case r.Operation == apiserver.Delete:
		r.Object = nil
	}
	return r, nil
}

// DryRun reports whether nothing will be stored.
func (r *Request) DryRun() bool { return r.Fields.Get("dryRun").True() }

// Name returns the object's name or, if that has yet to be generated, its start.
func (r *Request) Name() string {
	return cmp.Or(r.Fields.Get("name").Str(), r.Object.At("metadata", "generateName").Str())
}

// Subject is the object that the request is about: on DELETE, the old one.
func (r *Request) Subject() *jsontree.Node { return cmp.Or(r.Object, r.OldObject) }

// With returns the same request, for another object.
func (r *Request) With(object *jsontree.Node) *Request {
	other := *r
	other.Object = object
	return &other
}

// Apart returns a copy that another goroutine may use.
func (r *Request) Apart() *Request {
	other := r.With(r.Object.Clone())
	other.OldObject, other.Fields = r.OldObject.Clone(), r.fieldsWithout()
	other.UserInfo, other.known = other.Fields.Get("userInfo"), &knowledge{namespace: r.known.namespace.Clone()}
	return other
}

// AsUpdateOf returns the update of its parent that a request for a subresource amounts to.
func (r *Request) AsUpdateOf(parent resource.Name, object, stored *jsontree.Node) *Request {
	update := r.With(object)
	update.Resource, update.Operation, update.OldObject, update.Fields = parent, apiserver.Update, stored, r.fieldsAs(apiserver.Update)
	kind := resource.KindOf(object)
	text, _ := json.Marshal(metav1.GroupVersionKind(kind)) // strings always marshal
	update.Fields.Set("kind", jsontree.Literal(string(text)))
	update.Fields.Ensure("resource").Set("resource", jsontree.Text(parent.Resource))
	return update
}

// NamespaceObject reads the request's namespace, once. It is nil for an object that is in none.
func (r *Request) NamespaceObject(ctx context.Context, cluster Cluster) (*jsontree.Node, error) {
	if resource.Parent(r.Resource) == resource.Namespaces {
		return r.Subject(), nil
	}
	if r.known.namespace != nil || r.Namespace == "" {
		return r.known.namespace, nil
	}
	namespace, err := parseAnswer(cluster.Get(ctx, resource.Selection{Resource: resource.Namespaces}, "", r.Namespace))
	if err != nil {
		return nil, fmt.Errorf("reading namespace %q: %w", r.Namespace, err)
	}
	if namespace == nil {
		return nil, fmt.Errorf("namespace %q does not exist", r.Namespace)
	}
	r.known.namespace = namespace
	return namespace, nil
}

// SetNamespaceObject gives the request its namespace, so that no Cluster is asked for it.
func (r *Request) SetNamespaceObject(namespace *jsontree.Node) { r.known.namespace = namespace }

// fieldsWithout returns a copy of the variable request, without its objects and some other fields.
func (r *Request) fieldsWithout(keys ...string) *jsontree.Node {
	fields := jsontree.Literal("{}")
	for _, field := range r.Fields.Children() {
		if key := field.Key(); key != "object" && key != "oldObject" && !slices.Contains(keys, key) {
			fields.Set(key, field)
		}
	}
	return fields
}

// fieldsAs returns the variable request as it would be for an operation on the object itself.
func (r *Request) fieldsAs(operation apiserver.Operation) *jsontree.Node {
	fields := r.fieldsWithout("subResource", "requestSubResource")
	fields.Set("operation", jsontree.Text(string(operation)))
	return fields
}
