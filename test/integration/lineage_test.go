package integration

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/rig"
	"graft.sh/graft/internal/serve/caches"
	"graft.sh/graft/internal/serve/policystore"
)

func reference(owner *unstructured.Unstructured, controller bool) string {
	return fmt.Sprintf("{apiVersion: %s, kind: %s, name: %q, uid: %s, controller: %t}", owner.GetAPIVersion(), owner.GetKind(), owner.GetName(), owner.GetUID(), controller)
}

func ownedBy(owner *unstructured.Unstructured) string {
	return "ownerReferences: [" + reference(owner, true) + "]"
}

// workload returns a Deployment or ReplicaSet with some metadata.
func workload(kind, metadata string) string {
	return `apiVersion: apps/v1, kind: ` + kind + `, metadata: {` + metadata + `},
		spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: i}]}}}`
}

func ownerIs(group, kind, name string) string {
	return fmt.Sprintf(`metadata: {labels: {graft.sh/owner.group: %q, graft.sh/owner.kind: %s, graft.sh/owner.name: %q}}`, group, kind, name)
}

const (
	forged  = `labels: {keep: me, graft.sh/owner.kind: Forged, graft.sh/owner.name: forged}, annotations: {keep: me, graft.sh/owner.name: forged}`
	noOwner = `metadata: {labels: {keep: me, graft.sh/owner.kind: null, graft.sh/owner.name: null}, annotations: {graft.sh/owner.name: null}}`
)

func TestLineageLeadsToTheTopOwner(t *testing.T) {
	b := newBench(t, install(t))
	replica := b.Up(1)[0]
	b.enforce("pods, secrets", `rules:
- {name: owner, lineage: {}}
- {name: team, when: "owner != null", set: {metadata: {annotations: {team: "${owner.metadata.annotations[?'team']}"}}}}`)
	replica.API.Lag(1 << 40) // nothing new reaches the caches

	deployment := b.create(workload("Deployment", "name: web, annotations: {team: blue}"))
	set := b.create(workload("ReplicaSet", ownedBy(deployment)))
	pod := b.create("metadata: {" + forged + ", " + ownedBy(set) + "}")
	b.expect(pod, ownerIs("apps", "Deployment", "web"))
	b.expect(pod, `metadata: {annotations: {team: blue, graft.sh/owner.name: null}}`)
	rig.Must(t, b.patch(pod, `metadata: {labels: null, finalizers: [corp.io/hold]}`))
	b.expect(pod, ownerIs("apps", "Deployment", "web"))
	b.expect(b.create("apiVersion: v1, kind: Secret, metadata: {"+forged+"}"), noOwner)

	t.Log("a name too long for a label")
	long := b.create(workload("Deployment", "name: "+strings.Repeat("a", 51)+"."+strings.Repeat("b", 28)))
	b.expect(b.create("metadata: {"+ownedBy(long)+"}"), `metadata: {labels: {graft.sh/owner.name: `+strings.Repeat("a", 51)+`-237f5ef4b8},
		annotations: {graft.sh/owner.name: `+long.GetName()+`}}`)

	t.Log("several owners, in either order")
	first, second := reference(long, false), reference(deployment, false)
	for _, references := range []string{first + ", " + second, second + ", " + first} {
		b.expect(b.create("metadata: {ownerReferences: ["+references+"]}"), `metadata: {annotations: {graft.sh/owner.name: `+long.GetName()+`}}`)
		b.expectWarning("none of 2 owners is the controller")
	}

	t.Log("a kind that is not listed costs no request")
	b.Clock.Skip(policystore.Overlap) // its end brings a step
	b.AwaitConverged()
	requests := replica.API.Requests.Load()
	b.expect(b.create(`metadata: {ownerReferences: [{apiVersion: nowhere.example/v9, kind: Ghost, name: casper, uid: "1"}]}`), ownerIs("nowhere.example", "Ghost", "casper"))
	if more := replica.API.Requests.Load() - requests; more > 0 {
		t.Errorf("%d requests", more)
	}

	t.Log("a cycle, an owner that is gone, and one that was made anew")
	loop := b.create(workload("ReplicaSet", ""))
	rig.Must(t, b.patch(loop, "metadata: {"+ownedBy(b.create(workload("ReplicaSet", ownedBy(loop))))+"}"))
	b.expect(b.create("metadata: {"+forged+", "+ownedBy(loop)+"}"), noOwner)
	b.expectWarning("form a cycle")
	rig.Must(t, b.Objects.Delete(t.Context(), deployment))
	for range 2 {
		b.expect(b.create("metadata: {"+forged+", "+ownedBy(set)+"}"), noOwner)
		b.expectWarning(`Deployment "web" is gone, or was made anew`)
		_, _ = b.try(workload("Deployment", "name: web"))
	}

	t.Log("an object that is being deleted")
	rig.Must(t, b.Objects.Delete(t.Context(), pod))
	rig.Must(t, b.patch(pod, `metadata: {labels: {graft.sh/owner.name: forged}}`))
	b.expect(pod, ownerIs("apps", "Deployment", "web"))

	t.Log("an owner that cannot be read")
	replica.API.Fail("/replicasets/")
	_, err := b.try("metadata: {" + ownedBy(set) + "}")
	expectError(t, err, `rule "owner": reading owner replicasets.apps`)
	rig.Must(t, b.patch(pod, `metadata: {finalizers: null}`))
}

func TestAHopThatLeadsNowhereIsReadOnceAndCostsADyingObjectNoLabel(t *testing.T) {
	b := newBench(t, install(t))
	replica := b.Up(1)[0]
	b.enforce("secrets", `rules: [{name: owner, lineage: {hops: [{label: app, resource: deployments}]}}]`)
	deployment := b.create(workload("Deployment", "name: web"))
	secret := b.create("apiVersion: v1, kind: Secret, metadata: {labels: {app: web}, finalizers: [corp.io/hold]}")
	rig.Must(t, b.Objects.Delete(t.Context(), secret))
	rig.Must(t, b.Objects.Delete(t.Context(), deployment))
	const orphan = "apiVersion: v1, kind: Secret, metadata: {labels: {app: web}}"
	rig.Await(t, "the owner to leave the cache", func() error {
		b.create(orphan)
		return rig.ExpectText(fmt.Sprint(b.warnings), "which does not exist")
	})
	rig.Must(t, b.patch(secret, "metadata: {labels: {more: labels}}"))
	b.expect(secret, ownerIs("apps", "Deployment", "web"))

	b.AwaitConverged()
	requests := replica.API.Requests.Load()
	for range 20 {
		b.create(orphan)
	}
	if more := replica.API.Requests.Load() - requests; more > 5 {
		t.Errorf("20 reviews made %d API requests", more)
	}
}

func TestAnUpdateThatChangesTheOwnerCanBeANewViolation(t *testing.T) {
	b := newBench(t, install(t))
	b.Up(1)
	stray := b.create("metadata: {name: stray}")
	b.enforce("pods", `rules: [{name: owner, lineage: {}}, {name: owned, require: "owner != null"}]`)
	rig.Must(t, b.patch(stray, "metadata: {labels: {a: b}}"))
	owned := b.create("metadata: {" + ownedBy(b.create(workload("ReplicaSet", ""))) + "}")
	expectError(t, b.patch(owned, "metadata: {ownerReferences: null}"), `rule "owned"`)
}

func TestWarmCachesAnswerWithNoAPIRequest(t *testing.T) {
	b := newBench(t, install(t))
	set := b.create(workload("ReplicaSet", ownedBy(b.create(workload("Deployment", "name: web")))))
	rig.Must(t, b.PutPolicy(t.Context(), b.name, b.policy("pods",
		`rules: [{name: a, lineage: {}}, {name: b, set: {metadata: {labels: {t: "${namespaceObject.metadata.labels.tenant}"}}}}]`)))
	replica := b.Up(1)[0]
	b.AwaitStatus()
	b.Clock.Skip(policystore.Overlap) // its end brings a step
	b.AwaitConverged()
	mutate := b.mutator()
	review := rig.Review(b.name, string(rig.Try(b.object("metadata: {"+ownedBy(set)+"}").MarshalJSON()).Must(t)))
	requests := replica.API.Requests.Load()
	for range 10_000 {
		rig.Must(t, rig.ExpectText(mutate(review), b.name+"/a,"+b.name+"/b"))
	}
	if more := replica.API.Requests.Load() - requests; more > 0 {
		t.Errorf("10,000 reviews made %d API requests", more)
	}
}

func TestAResourceToWalkThroughMayBeInstalledLater(t *testing.T) {
	b := newBench(t, install(t))
	group := b.name + ".example.com" // a CRD outlives its test
	rules := `rules: [{name: a, lineage: {through: [geese.` + group + `]}}]`
	b.grant(b.policy("pods", rules))
	b.Up(1)
	b.enforce("pods", rules)
	deployment := b.create(workload("Deployment", "name: farm"))
	b.expect(b.create("metadata: {"+ownedBy(deployment)+"}"), ownerIs("apps", "Deployment", "farm"))
	goose := b.MustApply(t, crd("geese", "Goose", group, "Namespaced")+
		"\n---\n{apiVersion: "+group+"/v1, kind: Goose, metadata: {name: g, namespace: "+b.name+", "+ownedBy(deployment)+"}}")[1]
	rig.Await(t, "the walk to go through it", func() error {
		return rig.ExpectText(b.create("metadata: {" + ownedBy(goose) + "}").GetLabels()["graft.sh/owner.name"], "farm")
	})
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the first leaves pools' contents alive
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc) //nolint:gosec // it is far below the limit
}

// This measures its own process, so it does not run in parallel. OWNERS sets the count.
func TestACachedOwnerTakesAtMostOneKiB(t *testing.T) {
	count := rig.Try(strconv.Atoi(cmp.Or(os.Getenv("OWNERS"), "5000"))).Must(t)
	own := rig.StartCluster(t, "")
	b := &bench{t: t, name: "default"}
	model := b.object(workload("ReplicaSet", `labels: {app.kubernetes.io/name: checkout, app.kubernetes.io/instance: checkout-prod, pod-template-hash: 7d9c5b6f48},
		annotations: {deployment.kubernetes.io/revision: "12", note: `+strings.Repeat("x", 1000)+`},
		ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: checkout-service, uid: 3b1f6c1e-52a4-4d0b-9a57-0c6f1d2e8b77, controller: true}]`))
	model.SetGenerateName("checkout-service-7d9c5b6f48-")
	var writers errgroup.Group
	writers.SetLimit(16)
	for range count {
		writers.Go(func() error { return own.Objects.Create(t.Context(), model.DeepCopy()) })
	}
	rig.Must(t, writers.Wait())

	caches := rig.Try(caches.New(own.Config, rig.Try(rest.HTTPClientFor(own.Config)).Must(t), "default", 1<<30)).Must(t)
	spec := &policy.Spec{Needs: policy.Needs{Owners: resource.Workloads(), OwnerKeys: policy.OwnerKeys{Labels: []string{"app.kubernetes.io/name"}}}}
	before := liveHeap()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	caches.Prepare(ctx, []*policy.Spec{spec})
	rig.Await(t, "the caches", func() error { return caches.Check(spec) })
	each := (liveHeap() - before) / int64(count)
	if t.Logf("%d bytes for each of %d owners", each, count); each > 1024 || each < 100 {
		t.Error("that is out of bounds")
	}
	runtime.KeepAlive(caches)
}
