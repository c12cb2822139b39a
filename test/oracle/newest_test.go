package oracle

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"reflect"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/initializer"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/klog/v2"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/rig"
)

// No server above 1.34 can be installed, but the admission code of the newest is in k8s.io/apiserver. It runs here on
// typed objects, as in a real server: plain maps would hide some of its faults.

// startPlugins gives some admission plugins what a server would, until the test ends. They watch only the store.
func startPlugins(t *testing.T, store kubernetes.Interface, plugins ...admission.Interface) {
	klog.SetLogger(logr.Discard())
	watches := informers.NewSharedInformerFactory(store, 0)
	authz := authorizer.AuthorizerFunc(func(_ context.Context, a authorizer.Attributes) (authorizer.Decision, string, error) {
		if strings.HasSuffix(a.GetUser().GetName(), ":network-plugin") {
			return authorizer.DecisionAllow, "", nil
		}
		return authorizer.DecisionDeny, "", nil
	})
	setUp := initializer.New(cluster, dynamic.NewForConfigOrDie(cluster.Config), watches, authz, feature.DefaultFeatureGate, nil,
		t.Context().Done(), meta.NewDefaultRESTMapper(nil))
	for _, plugin := range plugins {
		setUp.Initialize(plugin)
		rig.Must(t, admission.ValidateInitialization(plugin))
	}
	watches.Start(t.Context().Done())
	t.Cleanup(watches.Shutdown)
}

// oneVersion converts as a server would whose internal types are those of the API.
type oneVersion struct{ *runtime.Scheme }

func (oneVersion) Convert(in, out, _ any) error {
	reflect.ValueOf(out).Elem().Set(reflect.ValueOf(in).Elem())
	return nil
}

func objectInterfaces() admission.ObjectInterfaces {
	return &admission.RuntimeObjectInterfaces{
		ObjectCreater: scheme.Scheme, ObjectTyper: scheme.Scheme, ObjectDefaulter: scheme.Scheme,
		ObjectConvertor: oneVersion{scheme.Scheme}, EquivalentResourceMapper: runtime.NewEquivalentResourceRegistry(),
	}
}

// warningList records warnings.
type warningList []string

func (l *warningList) AddWarning(_, text string) { *l = append(*l, text) }

// strangersPolicy never applies. Once any matchCondition has run, the plugins see the object through reflection.
const strangersPolicy = `
{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingAdmissionPolicy, metadata: {name: stranger}, spec: {
  matchConstraints: {namespaceSelector: {}, resourceRules: [{apiGroups: ["*"], apiVersions: ["*"], resources: ["*/*"], operations: ["*"]}]},
  matchConditions: [{name: never, expression: "has(object.metadata.annotations) && 'stranger' in object.metadata.annotations"}],
  mutations: [{patchType: JSONPatch, jsonPatch: {expression: "[JSONPatch{op: 'remove', path: '/metadata/annotations'}]"}}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingAdmissionPolicyBinding, metadata: {name: stranger}, spec: {policyName: stranger}}
---
`

// newestPlugins is a webhook that hands each request to the newest admission plugins. So the real server still does all
// that comes before and after them.
type newestPlugins struct {
	mutating   admission.MutationInterface
	validating admission.ValidationInterface
	// namespace, if set, is where the plugins take every request to be for.
	namespace string
}

func newPolicyPlugins(t *testing.T, manifest string, stored ...runtime.Object) *newestPlugins {
	fill := func(match *registrationv1.MatchResources) { // as the server would, when it stores a policy
		if match.MatchPolicy = new(registrationv1.Equivalent); match.ObjectSelector == nil {
			match.ObjectSelector = &metav1.LabelSelector{}
		}
	}
	for _, object := range rig.Parse(t, strangersPolicy+manifest) {
		typed := rig.Try(scheme.Scheme.New(object.GroupVersionKind())).Must(t)
		rig.Must(t, runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(object.Object, typed, true))
		switch p := typed.(type) {
		case *registrationv1.MutatingAdmissionPolicy:
			fill(p.Spec.MatchConstraints)
		case *registrationv1.ValidatingAdmissionPolicy:
			fill(p.Spec.MatchConstraints)
		}
		stored = append(stored, typed)
	}
	p := &newestPlugins{mutating: rig.Try(mutating.NewPlugin(nil)).Must(t), validating: rig.Try(validating.NewPlugin(nil)).Must(t)}
	startPlugins(t, fake.NewSimpleClientset(stored...), p.mutating, p.validating)
	return p
}

func (p *newestPlugins) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	var warnings warningList
	patch, err := p.run(warning.WithWarningRecorder(r.Context(), &warnings), admit.Phase(path.Base(r.URL.Path)), review.Request)
	answer := admit.Answer{UID: jsontree.Text(string(review.Request.UID)).JSON(), Patch: patch, Warnings: warnings}
	response := jsontree.Literal(string(answer.AppendReview(nil)))
	if err != nil { // an Answer would cut it short
		response.Get("response").Set("allowed", jsontree.Literal("false"))
		response.Ensure("response", "status").Set("message", jsontree.Text(err.Error()))
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = fmt.Fprint(w, response.JSON())
}

func (p *newestPlugins) run(ctx context.Context, phase admit.Phase, r *admissionv1.AdmissionRequest) (patch []byte, err error) {
	var objects [2]runtime.Object
	for i, text := range [][]byte{r.Object.Raw, r.OldObject.Raw} {
		if text == nil {
			continue
		}
		if objects[i], err = runtime.Decode(scheme.Codecs.UniversalDeserializer(), text); err != nil {
			return nil, err
		}
	}
	attributes := admission.NewAttributesRecord(objects[0], objects[1], schema.GroupVersionKind(r.Kind), cmp.Or(p.namespace, r.Namespace), r.Name,
		schema.GroupVersionResource(r.Resource), r.SubResource, admission.Operation(r.Operation), nil, *r.DryRun,
		&user.DefaultInfo{Name: r.UserInfo.Username, Groups: r.UserInfo.Groups})
	if phase == admit.Validating {
		return nil, p.validating.Validate(ctx, attributes, objectInterfaces())
	}
	if !p.mutating.Handles(attributes.GetOperation()) {
		return nil, nil
	}
	if err := p.mutating.Admit(ctx, attributes, objectInterfaces()); err != nil || !attributes.GetReinvocationContext().ShouldReinvoke() {
		return nil, err
	}
	text, err := json.Marshal(attributes.GetObject())
	return fmt.Appendf(nil, `[{"op":"replace","path":"","value":%s}]`, text), err
}

// If this fails, the judge no longer shows the fault that the exports must avoid.
func TestTheNewestPluginCannotPatchWithAPartOfTheObject(t *testing.T) {
	plugins := newPolicyPlugins(t, `
{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingAdmissionPolicy, metadata: {name: a}, spec: {
  matchConstraints: {namespaceSelector: {}, resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}]},
  matchConditions: [{name: always, expression: "true"}],
  mutations: [{patchType: JSONPatch, jsonPatch: {expression: "[JSONPatch{op: 'add', path: '/spec/initContainers', value: object.spec.containers}]"}}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingAdmissionPolicyBinding, metadata: {name: a}, spec: {policyName: a}}`)
	rig.Await(t, "the fault", func() error {
		_, err := plugins.run(t.Context(), admit.Mutating, &admissionv1.AdmissionRequest{
			Kind: metav1.GroupVersionKind{Version: "v1", Kind: "Pod"}, Resource: metav1.GroupVersionResource{Version: "v1", Resource: "pods"},
			Namespace: plain, Operation: admissionv1.Create, DryRun: new(true), Object: runtime.RawExtension{Raw: []byte(celSubject)},
		})
		return rig.ExpectText(fmt.Sprint(err), "could not marshal to JSON")
	})
}
