package mutate

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"graft.sh/graft/internal/display"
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
	// UserUnknown skips the rules that read who made the request.
	UserUnknown bool

	fields *jsontree.Node
	size   int
}

// ParseReview reads an AdmissionReview of admission.k8s.io/v1.
func ParseReview(body string) (*Request, error) {
	review, err := jsontree.Parse(body)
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

// A Decision allows a request, perhaps with a patch, or denies it. The third
// answer, a fault, is an error.
type Decision struct {
	// Patch is a JSON Patch, or nil.
	Patch []byte
	// Denial says why the request is refused. It is empty if it is allowed.
	Denial   string
	Warnings []string
	// Rules names the rules that changed or refused the request.
	Rules []string
}

// The API server truncates all warnings once they pass 4096 characters together.
const (
	maxWarnings      = 16
	maxWarningLength = 256
)

// AppendReview appends the AdmissionReview that answers r.
func (d *Decision) AppendReview(buf []byte, r *Request) []byte {
	buf = append(buf, `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":`...)
	buf = r.fields.Get("uid").AppendJSON(buf)
	auditKey := "changed-by"
	if d.Denial == "" {
		buf = append(buf, `,"allowed":true`...)
	} else {
		auditKey = "refused-by"
		buf = append(buf, `,"allowed":false,"status":{"code":403,"reason":"Forbidden","message":`...)
		buf = append(jsontree.AppendQuoted(buf, oneLine(d.Denial, 4096)), '}')
	}
	if d.Patch != nil {
		buf = append(buf, `,"patchType":"JSONPatch","patch":"`...)
		buf = append(base64.StdEncoding.AppendEncode(buf, d.Patch), '"')
	}
	if len(d.Rules) > 0 {
		buf = append(append(append(buf, `,"auditAnnotations":{"`...), auditKey...), `":`...)
		buf = append(jsontree.AppendQuoted(buf, strings.Join(d.Rules, ",")), '}')
	}
	if len(d.Warnings) > 0 {
		buf = append(buf, `,"warnings":[`...)
		for _, warning := range d.Warnings[:min(len(d.Warnings), maxWarnings)] {
			buf = append(jsontree.AppendQuoted(buf, oneLine(warning, maxWarningLength)), ',')
		}
		buf[len(buf)-1] = ']'
	}
	return append(buf, "}}"...)
}

// oneLine makes text fit a header. The API server silently drops a warning that
// holds a control character.
func oneLine(text string, limit int) string {
	if len(text) > limit {
		text = strings.ToValidUTF8(text[:limit-3], "") + "..."
	}
	return display.Line(text)
}
