package engine_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

// Each rule here comes with the names of the fields that it may touch. They are
// in an order where none reads what a later one writes.
var ruleStock = []struct{ rule, touches string }{
	{`each: spec.volumes, when: "has(item.hostPath)", remove: [.]`, "volumes"},
	{`sidecar: {container: {name: side, image: "acme/side:1"}, volumes: [{name: spool, emptyDir: {}}]}`, "volumes side"},
	{`first: true, sidecar: {container: {name: early, image: early}}`, "early"},
	{`sidecar: {native: false, container: {name: plain, image: quay.io/plain}}`, "plain"},
	{`set: {metadata: {labels: {corp.io/team: "${namespaceObject.metadata.labels.tenant}"}}}`, "labels"},
	{`default: {metadata: {annotations: {note: "${object.metadata.name} é\n"}, finalizers: [corp.io/hold]}}`, "annotations finalizers"},
	{`remove: [metadata.labels.old, "spec.containers[*].env[name=DEBUG]"]`, "labels env"},
	{`each: containers, set: {env: [{name: TENANT, value: t}, {name: URL, value: $(TENANT)}]}`, "env"},
	{`each: containers, default: {env: [{name: Q, value: q}], resources: {requests: {cpu: 0.5}, limits: {memory: 1Gi}}}`, "env resources"},
	{`each: containers, default: {securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}`, "securityContext"},
	{`each: containers, when: "container.name != 'c0'", set: {readinessProbe: {tcpSocket: {port: 1}}, args: [x]}`, "readinessProbe args"},
	{`set: {spec: {tolerations: [{key: k, operator: Exists}], priorityClassName: high}}`, "tolerations priorityClassName priority"},
	{`each: containers, append: {command: [-c, a, b], env: [{name: Q, value: q r}]}`, "command env"},
	{`each: containers, first: true, separator: ",", append: {envFrom: [{secretRef: {name: s}}], env: [{name: DEBUGS, value: "a,b"}]}`, "envFrom env"},
	{`each: containers, set: {metadata: {annotations: {"${container.name}": "${variables.name}"}}}`, "annotations"},
	{`remove: ['metadata.labels["ol*"]', 'metadata.annotations["${variables.name}"]']`, "labels annotations"},
	{`images: {docker.io: reg.lan/hub, "*": reg.lan/other}, record: true, keep: [early], pins: {redis: ` + someDigest + `}`, "image annotations"},
	{`lineage: {}`, "labels"},
}

// sharedFields are those of the policy that the rules go in.
const sharedFields = `variables: [{name: name, expression: object.metadata.name}]
when: "variables.name != 'other'"
exempt: [{rules: [nothing], namespaces: [shop]}]
`

// some joins a random selection of members.
func some(random *rand.Rand, members ...string) string {
	random.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	return strings.Join(members[:random.IntN(len(members)+1)], ",")
}

func randomPod(random *rand.Rand) string {
	object := func(always string, members ...string) string {
		return "{" + strings.Trim(always+","+some(random, members...), ",") + "}"
	}
	containers := func(prefix string, count int) string {
		var list []string
		for i := range count {
			list = append(list, object(fmt.Sprintf(`"name":"%s%d","image":%q`, prefix, i, []string{"redis", "quay.io/a/b:1", "<image>"}[random.IntN(3)]),
				`"env":[`+some(random, `{"name":"DEBUG"}`, `{"name":"Q","value":"$(URL)"}`, `{"name":"TENANT","valueFrom":{"fieldRef":{}}}`)+`]`,
				`"resources":`+object("", `"limits":{"cpu":"100m"}`, `"requests":{"memory":"2Gi"}`),
				`"securityContext":`+object("", `"privileged":true`, `"capabilities":{"drop":["NET_RAW"]}`),
				`"readinessProbe":{"exec":{"command":["true"]}}`, `"args":["a","b"]`, `"novelty":{"n":9007199254740993,"s":"é\"\\"}`))
		}
		return "[" + strings.Join(list, ",") + "]"
	}
	return object(`"metadata":`+object(`"name":"p"`, `"labels":`+object("", `"old":"x"`, `"corp.io/team":"y"`, `"graft.sh/owner.name":"forged"`),
		`"annotations":null`, `"finalizers":["a/b"]`, `"ownerReferences":[{"apiVersion":"v1","kind":"Node","name":"n","uid":"1"}]`)+
		`,"spec":`+object(`"containers":`+containers("c", 1+random.IntN(3)), `"initContainers":`+containers("i", 1+random.IntN(2)),
		`"volumes":[`+some(random, `{"name":"h","hostPath":{}}`, `{"name":"spool","emptyDir":{}}`, `{"name":"g","hostPath":{}}`)+`]`,
		`"tolerations":[{"key":"k","value":"v"},{"key":"j"}]`, `"priority":0`, `"restartPolicy":"Never"`), `"status":{"big":1e400}`)
}

// without deletes, at any depth, the members and named items that are listed,
// and then whatever is left empty.
func without(n *jsontree.Node, names []string) *jsontree.Node {
	for _, kid := range slices.Clone(n.Children()) {
		named := slices.Contains(names, kid.Key()) || (n.Kind() == jsontree.Array && slices.Contains(names, kid.Get("name").Str()))
		if named || (kid.Kind() >= jsontree.Array && len(without(kid, names).Children()) == 0) {
			kid.Remove()
		}
	}
	return n
}

// respell writes the same JSON with odd white space and escaped keys.
func respell(random *rand.Rand, n *jsontree.Node) string {
	if n.Kind() < jsontree.Array {
		return n.JSON()
	}
	space := func() string { return []string{"", " ", "\n\t", "\r"}[random.IntN(4)] }
	var parts []string
	for _, kid := range n.Children() {
		key := ""
		if n.Kind() == jsontree.Object {
			key = fmt.Sprintf(`"\u%04x%s%s:`, kid.Key()[0], jsontree.Text(kid.Key()[1:]).JSON()[1:], space())
		}
		parts = append(parts, space()+key+space()+respell(random, kid)+space())
	}
	return n.JSON()[:1] + strings.Join(parts, ",") + space() + n.JSON()[len(n.JSON())-1:]
}

func reviewText(s admit.Submission, operation apiserver.Operation) string {
	return apiserver.Request{Resource: s.Resource, Operation: operation, Namespace: s.Namespace, Object: s.Object, OldObject: s.OldObject}.Review()
}

func TestEveryPatchAppliesIsStableAndStaysInItsPlace(t *testing.T) {
	patched := 0
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		rules, touched := "- {name: nothing, set: {}}\n", []string(nil)
		for i, stock := range ruleStock {
			if random.IntN(3) == 0 {
				rules, touched = rules+fmt.Sprintf("- {name: r%d, %s}\n", i, stock.rule), append(touched, strings.Fields(stock.touches)...)
			}
		}
		p := load(t, "pods", rules+sharedFields)
		for range 25 {
			a := admit.Submission{Resource: resource.Pods, Namespace: "shop", Object: randomPod(random)}
			patch := func(review string) []byte {
				request, err := engine.ParseReview(review)
				if err != nil {
					t.Fatal(err)
				}
				decision, err := mutate(t, p, request, shop)
				if err != nil || decision.Denial != "" {
					t.Fatalf("seed %d: %v %s\n%s%s", seed, err, decision.Denial, rules, a.Object)
				}
				return decision.Patch
			}
			before, plain := a.Object, reviewText(a, "CREATE")
			first := patch(plain)
			if a.Object = apply(t, before, first); first != nil {
				patched++
			}
			if again := patch(reviewText(a, "CREATE")); again != nil {
				t.Fatalf("seed %d: a second pass gave %s\n%s%s", seed, again, rules, before)
			}
			if !jsontree.Equal(without(jsontree.Literal(before), touched), without(jsontree.Literal(a.Object), touched)) {
				t.Fatalf("seed %d: %s touches more than %v\n%s", seed, first, touched, before)
			}
			if odd := patch(respell(random, jsontree.Literal(plain))); !equalJSON(apply(t, before, odd), a.Object) {
				t.Fatalf("seed %d: spelled otherwise, the review gave %s and not %s", seed, odd, first)
			}
		}
	}
	if patched < 1000 {
		t.Errorf("only %d Pods were patched, so little was tested", patched)
	}
}

func TestADebugContainerIsAllThatItsRequestLetsRulesChange(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for _, stock := range ruleStock {
		p := load(t, "pods", fmt.Sprintf("- {name: nothing, set: {}}\n- {name: r, %s}\n", stock.rule)+sharedFields)
		for range 25 {
			stored := randomPod(random)
			debugged := jsontree.Literal(stored)
			debugged.Get("spec").Append(pod.Ephemeral, jsontree.Literal(`{"name":"debug","image":"busybox"}`))
			a := admit.Submission{Resource: resource.EphemeralContainers, Object: debugged.JSON(), OldObject: stored}
			decision, err := mutate(t, p, review(t, a), shop)
			if err != nil || decision.Denial != "" {
				t.Fatalf("%s: %v %s\n%s", stock.rule, err, decision.Denial, stored)
			}
			patched := jsontree.Literal(apply(t, a.Object, decision.Patch))
			if patched.At("spec", pod.Ephemeral).Remove(); !equalJSON(patched.JSON(), stored) {
				t.Fatalf("%s gives %s\n%s", stock.rule, decision.Patch, stored)
			}
		}
	}
}

func FuzzAnyReviewGetsASoundAnswer(f *testing.F) {
	rules := "- {name: nothing, set: {}}\n"
	for i, stock := range ruleStock {
		rules += fmt.Sprintf("- {name: r%d, %s}\n", i, stock.rule)
	}
	p := load(f, "pods", rules+`- {name: pinned, each: containers, require: "image(container.image).tag != ''"}`+"\n"+sharedFields)
	sample, err := os.ReadFile("../../test/bench/testdata/review-pod.json")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(string(sample))
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 1))
		a := admit.Submission{Resource: resource.Pods, Namespace: "shop", Object: randomPod(random), OldObject: randomPod(random)}
		f.Add(reviewText(a, "CREATE"))
		f.Add(reviewText(a, "UPDATE"))
	}
	f.Fuzz(func(t *testing.T, body string) {
		for _, run := range []func(*engine.Request) (decision, error){
			func(r *engine.Request) (decision, error) { return mutate(t, p, r, shop) },
			func(r *engine.Request) (decision, error) { return validate(t, p, r, shop) },
		} {
			request, err := engine.ParseReview(body)
			if err != nil {
				return
			}
			before := request.Object.JSON()
			if decision, err := run(request); err == nil {
				if apply(t, before, decision.Patch); !json.Valid(decision.AppendReview(nil)) {
					t.Fatalf("the answer is not JSON: %s", decision.AppendReview(nil))
				}
			}
		}
	})
}
