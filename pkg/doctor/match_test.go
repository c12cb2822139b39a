package doctor

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/rig"
)

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func randomWebhook(t *testing.T, random *rand.Rand) (w admissionregistrationv1.ValidatingWebhook) {
	rule := func() string {
		return fmt.Sprintf("{apiGroups: %s, apiVersions: %s, resources: %s, operations: %s, scope: %q}",
			pick(random, `["*"]`, `["*"]`, `[""]`, `["", autoscaling, coordination.k8s.io]`, `[events.k8s.io, rbac.authorization.k8s.io]`),
			pick(random, `["*"]`, `["*"]`, `[v1]`, `[v1]`, `[v2, v1beta1]`),
			pick(random, `["*"]`, `["*/*"]`, `[pods, leases]`, `["pods/*"]`, `["*/status", pods/eviction]`,
				`[namespaces, nodes, clusterroles]`, `[events, horizontalpodautoscalers]`),
			pick(random, `["*"]`, `["*"]`, `[CREATE]`, `[UPDATE, DELETE]`), pick(random, "*", "*", "Namespaced", "Cluster"))
	}
	selector := func(more ...string) string {
		return pick(random, append(more, "{}", "{}", "{matchLabels: {colour: red}}",
			"{matchExpressions: [{key: colour, operator: NotIn, values: [red]}]}",
			"{matchExpressions: [{key: colour, operator: Exists}]}")...)
	}
	var conditions []string
	for i := range pick(random, 0, 0, 1, 2) {
		conditions = append(conditions, fmt.Sprintf("{name: c%d, expression: %q}", i, pick(random,
			"request.userInfo.username != 'ann'", "!('system:nodes' in request.userInfo.groups)", "request.operation == 'CREATE'",
			"request.namespace != 'kube-system'", "has(request.subResource)", "has(object.metadata.labels)",
			"request.requestResource.resource != 'leases'", "authorizer.path('/').check('get').allowed()")))
	}
	rig.Must(t, yaml.UnmarshalStrict(fmt.Appendf(nil,
		`{rules: [%s, %s], matchPolicy: %s, namespaceSelector: %s, objectSelector: %s, matchConditions: [%s]}`,
		rule(), rule(), pick(random, "Exact", "Equivalent"),
		selector("{matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}]}"),
		selector(), strings.Join(conditions, ",")), &w))
	return w
}

// bodies has what makes each kind valid.
var bodies = map[string]string{
	"pods": `spec: {containers: [{name: c, image: i}]}`, "leases": "", "nodes": "", "namespaces": "", "clusterroles": "", "configmaps": "",
	"horizontalpodautoscalers": `spec: {maxReplicas: 1, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: d}}`,
	"events":                   `involvedObject: {namespace: NAMESPACE}`,
	"pods/status":              `spec: {containers: [{name: c, image: i}]}`, "pods/binding": `kind: Binding, target: {name: node}`,
	"pods/eviction": `apiVersion: policy/v1, kind: Eviction`,
}

// send makes a sample's request.
func send(t *testing.T, cluster *rig.Cluster, p sample, dryRun bool) {
	of := p.complete()
	namespace, root := p.namespace, "/apis/"+of.Group
	if of.ClusterScoped {
		namespace = ""
	}
	if of.Group == "" {
		root = "/api"
	}
	body := rig.Try(yaml.YAMLToJSON(fmt.Appendf(nil, "{metadata: {name: %s, labels: %s}, %s}", p.name, toJSON(p.labels),
		strings.ReplaceAll(bodies[p.resource.Path()], "NAMESPACE", namespace)))).Must(t)
	client := cluster.Discovery().RESTClient()
	request := client.Post().Body(body).SetHeader("Content-Type", "application/json")
	switch p.operation {
	case apiserver.Update:
		request = client.Patch(types.MergePatchType).Body([]byte("{}"))
	case apiserver.Delete:
		request = client.Delete()
	default:
	}
	request = request.AbsPath(root, of.Version).NamespaceIfScoped(namespace, namespace != "").Resource(of.Resource).
		SetHeader("Impersonate-User", p.user)
	if p.operation != apiserver.Create || p.resource.Subresource != "" {
		request = request.Name(p.name).Suffix(p.resource.Subresource)
	}
	if p.user == kubelet {
		request = request.SetHeader("Impersonate-Group", "system:nodes")
	}
	if dryRun {
		request = request.Param("dryRun", metav1.DryRunAll)
	}
	if err := request.Do(t.Context()).Error(); err != nil {
		t.Fatalf("%+v: %v", p, err)
	}
}

func TestTheMatcherAgreesWithARealAPIServer(t *testing.T) {
	cluster := rig.StartCluster(t, "")
	cluster.MustApply(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: everyone},
		roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}, subjects: [{kind: Group, name: "system:authenticated"}]}`)
	rig.Await(t, "the grant", func() error {
		return cluster.CoreV1().RESTClient().Get().Resource("nodes").SetHeader("Impersonate-User", "ann").Do(t.Context()).Error()
	})
	var called sync.Map // by path and user
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if json.NewDecoder(r.Body).Decode(&review) == nil && *review.Request.DryRun { // the server's own writes are not dry runs
			called.Store(r.URL.Path, true)
		}
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
		_ = json.NewEncoder(w).Encode(review)
	}))
	defer server.Close()
	samples := storeObjects(t, cluster)

	answers := map[certainty]int{}
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 0))
		config := &admissionregistrationv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "random"}}
		for i := range 40 {
			w := randomWebhook(t, random)
			if i == 0 { // this one shows when the configuration is in force
				w = admissionregistrationv1.ValidatingWebhook{}
				const matchAll = `rules: [{apiGroups: ["*"], apiVersions: ["*"], resources: ["*"], operations: ["*"]}]`
				rig.Must(t, yaml.Unmarshal([]byte(matchAll), &w))
			}
			w.Name = fmt.Sprintf("w%d.s%d.example.com", i, seed)
			w.AdmissionReviewVersions = []string{"v1"}
			w.SideEffects = new(admissionregistrationv1.SideEffectClassNone)
			w.FailurePolicy = new(admissionregistrationv1.Ignore)
			w.ClientConfig.URL = new(server.URL + "/" + w.Name)
			w.ClientConfig.CABundle = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
			config.Webhooks = append(config.Webhooks, w)
		}
		rig.Must(t, cluster.Objects.Create(t.Context(), config))
		rig.Await(t, "the configuration", func() error {
			creation := sample{resource: resource.ConfigMaps, operation: apiserver.Create, namespace: "default", name: "new", user: "ann"}
			send(t, cluster, creation, true)
			_, seen := called.Load("/" + config.Webhooks[0].Name)
			return rig.Expect(seen, "it is not in force")
		})
		snapshot := rig.Try(Gather(t.Context(), cluster.Discovery().RESTClient())).Must(t)
		for _, p := range samples {
			p.user = pick(random, "ann", kubelet, replicaSetController)
			called.Clear()
			send(t, cluster, p, true)
			for _, w := range snapshot.webhooks {
				_, sent := called.Load("/" + w.Name)
				a := snapshot.ask(w, p)
				answers[a.certainty]++
				if (a.certainty == yes && !sent) || (a.certainty == no && sent) {
					t.Fatalf("the server sent it: %t; the doctor says otherwise, for %+v\n%s", sent, p, toJSON(w.Entry))
				}
			}
		}
		rig.Must(t, cluster.Objects.Delete(t.Context(), config))
	}
	t.Logf("%d yes, %d no, %d maybe", answers[yes], answers[no], answers[maybe])
	if answers[yes] < 1000 || answers[no] < 1000 || answers[unknown] > 0 {
		t.Error("too little was compared")
	}
}

// storeObjects stores an object of each kind, with and without labels, and
// returns samples for every operation on them.
func storeObjects(t *testing.T, cluster *rig.Cluster) (samples []sample) {
	red := map[string]string{"colour": "red"}
	for i, model := range []sample{{namespace: system, labels: red}, {namespace: "red"}, {namespace: "blue", labels: red}} {
		cluster.EnsureNamespace(t, model.namespace, map[string]string{"colour": model.namespace})
		for _, plural := range []string{"pods", "leases", "nodes", "namespaces", "clusterroles", "horizontalpodautoscalers", "events"} {
			model.user = "ann"
			model.name = fmt.Sprint("new", i)
			samples = append(samples, each(model, creates, plural)...)
			model.name = fmt.Sprint("stored", i)
			send(t, cluster, each(model, creates, plural)[0], false)
			samples = append(samples, each(model, changes[1:], plural)...)
		}
		samples = append(samples, each(model, updates, "pods/status")...)
		samples = append(samples, each(model, creates, "pods/binding", "pods/eviction")...)
	}
	return samples
}
