package preview

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/cli/manifest"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
)

// A Request is one request to the API server.
type Request struct {
	// Object alone is a CREATE, both are an UPDATE, and OldObject alone is a DELETE. Object may
	// also be an AdmissionReview, which is then all of the request.
	Object, OldObject *manifest.Object
	Subresource       string
	// Operation, if set, must be the one that follows from the rest.
	Operation apiserver.Operation
}

// A submission is a request on its way to admission.
type submission struct {
	admit.Submission
	// key is where the object that the request is about would be stored.
	key objectKey
	// written is the object without the API server's defaults.
	title, written string
}

// IsReview reports whether a manifest is an AdmissionReview.
func IsReview(object manifest.Object) bool {
	return object.Kind.Group == "admission.k8s.io" && object.Kind.Kind == "AdmissionReview"
}

// standIns are the kinds that the requests for some subresources hold, in place of their parent.
var standIns = map[string]struct{ apiVersion, kind string }{
	"exec": {"v1", "PodExecOptions"}, "attach": {"v1", "PodAttachOptions"}, "portforward": {"v1", "PodPortForwardOptions"},
	"binding": {"v1", "Binding"}, "eviction": {"policy/v1", "Eviction"}, "scale": {"autoscaling/v1", "Scale"},
}

func (in *inputs) submit(r Request) (s submission, err error) {
	subject := cmp.Or(r.Object, r.OldObject)
	if IsReview(*subject) {
		if r != (Request{Object: subject}) {
			return s, errors.New("an AdmissionReview is the whole request, and takes no old object, operation or subresource")
		}
		return in.replay(*subject)
	}
	s.key = in.place(*subject)
	if r.OldObject != nil && in.place(*r.OldObject) != s.key {
		return s, errors.New("the old object has another kind, namespace or name")
	}
	if subject.Kind.Kind == standIns[r.Subresource].kind && r.Subresource != "scale" {
		s.key.of = resource.Pods
	}
	options := in.options
	s.Submission = admit.Submission{
		Resource: s.key.of, Namespace: s.key.namespace, Name: s.key.name,
		User: options.User, Groups: options.Groups, Options: engine.Options{Now: options.Now}, Stores: options.Stores,
	}
	if r.Subresource != "" {
		if s.Resource, err = resource.Parse(s.key.of.String() + "/" + r.Subresource); err != nil {
			return s, fmt.Errorf("subresource: %w", err)
		}
	}
	s.written, s.Object = s.asSent(r.Object)
	_, s.OldObject = s.asSent(r.OldObject)
	name := cmp.Or(s.key.name, jsontree.Literal(subject.JSON).At("metadata", "generateName").Str())
	s.title = titleOf(subject.Kind.Kind, s.key.namespace, name, subject.Source)
	return s, s.checkOperation(r.Operation)
}

func titleOf(kind, namespace, name, source string) string {
	return fmt.Sprintf("%s %s (%s)", kind, strings.TrimPrefix(namespace+"/"+name, "/"), source)
}

// asSent returns an object as its user would send it to the resource, and as admission would get it.
func (s *submission) asSent(object *manifest.Object) (written, defaulted string) {
	if object == nil {
		return "", ""
	}
	standIn, replaced := standIns[s.Resource.Subresource]
	if !replaced {
		return object.JSON, withDefaults(s.key, object.JSON)
	}
	sent := jsontree.Literal(object.JSON)
	if object.Kind.Kind != standIn.kind {
		sent = jsontree.Literal(fmt.Sprintf(`{"apiVersion":%q,"kind":%q}`, standIn.apiVersion, standIn.kind))
	}
	if standIn.kind == "Scale" {
		sent.Ensure("spec").Set("replicas", jsontree.Literal(withDefaults(s.key, object.JSON)).At("spec", "replicas"))
	}
	if strings.HasSuffix(standIn.kind, "Options") {
		sent.Get("metadata").Remove()
	} else {
		sent.Ensure("metadata").Set("name", jsontree.Text(s.key.name))
		sent.Get("metadata").Set("namespace", jsontree.Text(s.key.namespace))
	}
	return sent.JSON(), sent.JSON()
}

func (s *submission) checkOperation(stated apiserver.Operation) error {
	switch operation := s.Operation(); {
	case operation == apiserver.Update && s.OldObject == "", stated == apiserver.Update && operation != stated:
		return errors.New("an UPDATE needs both object and oldObject")
	case !slices.Contains(apiserver.OperationsOn(s.Resource), operation):
		return fmt.Errorf("there is no %s of %s; give object alone", operation, s.Resource)
	case stated != "" && stated != operation:
		return fmt.Errorf("the operation is %s, but the objects that are given make it a %s", stated, operation)
	default:
		return nil
	}
}

// replay takes a review as the API server sent it, with the defaults filled in already.
func (in *inputs) replay(review manifest.Object) (submission, error) {
	request, err := engine.ParseReview(review.JSON)
	if err != nil {
		return submission{}, err
	}
	s := submission{key: objectKey{resource.Parent(request.Resource), request.Namespace, request.Name()}}
	if s.key.of == resource.Namespaces {
		s.key.namespace = ""
	}
	s.Submission = admit.Submission{Resource: request.Resource, Namespace: s.key.namespace, Recorded: review.JSON}
	s.Now = in.options.Now
	if request.Object.Exists() {
		s.Object = request.Object.JSON()
	}
	if request.OldObject.Exists() {
		s.OldObject = request.OldObject.JSON()
	}
	s.written = s.Object
	s.title = titleOf(fmt.Sprintf("%s of %s", request.Operation, request.Resource), s.key.namespace, s.key.name, review.Source)
	return s, s.checkOperation(request.Operation)
}
