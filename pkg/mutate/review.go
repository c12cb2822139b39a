package mutate

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
)

// A Request is what one AdmissionReview asks. Mutating uses it up.
type Request struct {
	Resource  Resource
	Operation apiserver.Operation
	Namespace string
	// Object is nil on DELETE, and OldObject is null on CREATE.
	Object, OldObject *jsontree.Node
	// Explain, if set, is told why each rule did or did not fire.
	Explain func(rule, outcome string)
	// Mirrored, if set, is told of each image that an images rule rewrites, or finds to be at a mirror already.
	Mirrored func(from, to string)
	// UserUnknown skips the rules that read who made the request.
	UserUnknown bool
	// Now is the time of the request. If it is zero, the clock is read.
	Now time.Time

	fields *jsontree.Node
	size   int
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
		Resource: resource.Name{
			Group:       fields.At("resource", "group").Str(),
			Resource:    fields.At("resource", "resource").Str(),
			Subresource: fields.Get("subResource").Str(),
		},
		Operation: apiserver.Operation(fields.Get("operation").Str()),
		Namespace: fields.Get("namespace").Str(),
		Object:    fields.Get("object"),
		fields:    fields,
		size:      len(body),
		OldObject: fields.Get("oldObject"),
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

// User returns the name of whoever made the request.
func (r *Request) User() string { return r.fields.At("userInfo", "username").Str() }

// DryRun reports whether nothing will be stored.
func (r *Request) DryRun() bool { return r.fields.Get("dryRun").True() }

// Name returns the object's name or, if that has yet to be generated, its start.
func (r *Request) Name() string {
	return cmp.Or(r.fields.Get("name").Str(), r.Object.At("metadata", "generateName").Str())
}

func (r *Request) write() apiserver.Write {
	return apiserver.Write{
		Resource: r.Resource, Operation: r.Operation, Object: r.Object, OldObject: r.OldObject, UserInfo: r.fields.Get("userInfo"),
	}
}

// fieldsOfParent returns a copy of the variable request, with no subresource and no objects.
func (r *Request) fieldsOfParent() *jsontree.Node {
	fields := jsontree.Literal("{}")
	for _, field := range r.fields.Children() {
		if !slices.Contains([]string{"object", "oldObject", "subResource", "requestSubResource"}, field.Key()) {
			fields.Set(field.Key(), field)
		}
	}
	return fields
}

// fieldsOfCreate returns the variable request as it would be if the object were being created.
func (r *Request) fieldsOfCreate() *jsontree.Node {
	fields := r.fieldsOfParent()
	fields.Set("operation", jsontree.Text(string(apiserver.Create)))
	return fields
}
