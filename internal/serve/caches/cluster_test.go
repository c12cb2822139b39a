package caches

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/rest"
	clocktesting "k8s.io/utils/clock/testing"

	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/engine/lineage"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/rig"
)

// A fixture is a Cluster on a real API server, with a namespace of its own.
type fixture struct {
	*Cluster
	t         *testing.T
	api       *rig.Cluster
	namespace string
	// gets counts the reads of single objects.
	gets atomic.Int64
	// requests counts all of them, and lists is held by a test to keep lists waiting.
	requests atomic.Int64
	lists    sync.RWMutex
	// broken is in the URL of each request that fails.
	broken atomic.Pointer[string]
	next   http.RoundTripper
}

func (f *fixture) RoundTrip(r *http.Request) (*http.Response, error) {
	if strings.Contains(r.URL.Path, "/namespaces/"+f.namespace+"/") && r.URL.RawQuery == "" {
		f.gets.Add(1)
	}
	f.requests.Add(1)
	if part := f.broken.Load(); part != nil && strings.Contains(r.URL.String(), *part) {
		return nil, errors.New("the way is broken")
	}
	if r.URL.Query().Has("limit") {
		f.lists.RLock()
		defer f.lists.RUnlock()
	}
	return f.next.RoundTrip(r)
}

const budget = 1 << 20

var configMaps, secrets = resource.Selection{Resource: resource.ConfigMaps}, resource.Selection{Resource: resource.Secrets}

func newFixture(t *testing.T, api *rig.Cluster) *fixture {
	f := &fixture{t: t, api: api, namespace: api.Namespace(t, "caches", nil), next: rig.Try(rest.TransportFor(api.Config)).Must(t)}
	f.Cluster = rig.Try(New(api.Config, &http.Client{Transport: f}, f.namespace, budget)).Must(t)
	// The caches watch every namespace, so what one test left would fill those of the next.
	t.Cleanup(func() {
		rig.Must(t, api.CoreV1().ConfigMaps(f.namespace).DeleteCollection(context.Background(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	})
	return f
}

// put stores an object of the core group, and returns its uid.
func (f *fixture) put(kind, name, metadata, rest string) string {
	const object = "{apiVersion: v1, kind: %s, metadata: {namespace: %s, name: %s, %s}, %s}"
	return string(f.api.MustApply(f.t, fmt.Sprintf(object, kind, f.namespace, name, metadata, rest))[0].GetUID())
}

func (f *fixture) prepare(spec policy.Spec) {
	f.Prepare(f.t.Context(), []*policy.Spec{&spec})
	rig.Await(f.t, "the caches", func() error { return f.Check(&spec) })
}

// expect checks an answer, and how many reads there have been in all.
func (f *fixture) expect(gets int64, has, lacks string) func(string, error) {
	return func(answer string, err error) {
		f.t.Helper()
		if err != nil || !strings.Contains(answer, has) || strings.Contains(answer, lacks) || f.gets.Load() != gets {
			f.t.Errorf("after %d reads got %s, %v; want %d reads, and %q without %q", f.gets.Load(), answer, err, gets, has, lacks)
		}
	}
}

func TestCaches(t *testing.T) {
	api := rig.StartCluster(t, "")
	for name, test := range map[string]func(*fixture){
		"a lookup comes from the cache, and a miss from the API server": cachedLookups,
		"an owner has only the keys that are read":                      ownerKeys,
		"a missing owner is asked for once":                             missingOwners,
		"a Secret is a token only if it is labelled":                    tokenLabels,
		"a cache that no policy needs is stopped":                       unneededCaches,
		"a missing CRD breaks a lookup, and not a walk":                 missingResources,
		"a warm cache serves until its successor has loaded":            warmCacheStays,
		"what does not fit is read live, and crowds out nothing else":   overflow,
		"a list is whole, even if the cache is not":                     partialList,
		"a namespace is read live while its watch is broken":            staleNamespace,
		"every namespace is known, whatever fits":                       everyNamespace,
		"policies can cause only so many watches and questions":         boundedRequests,
		"what no policy caches is read live, but never a Secret":        uncachedReads,
		"a controller is read when it is needed, or is suspect":         controllers,
	} {
		t.Run(name, func(t *testing.T) { test(newFixture(t, api)) })
	}
}

func cachedLookups(f *fixture) {
	f.put("ConfigMap", "site", "", "data: {region: north}")
	f.put("Secret", "key", "labels: {a: b}, annotations: {copy: hunter2}", "stringData: {hunter2: x}")
	f.prepare(policy.Spec{Needs: policy.Needs{Lookups: []resource.Selection{configMaps, secrets}}})
	ctx := f.t.Context()
	f.expect(0, "north", "managedFields")(f.Get(ctx, configMaps, f.namespace, "site"))
	f.expect(0, `"a":"b"`, "hunter2")(f.Get(ctx, secrets, f.namespace, "key"))
	f.expect(0, "", "{")(f.Get(ctx, configMaps, f.namespace, "../secrets/key"))
	f.expect(1, "", "{")(f.Get(ctx, configMaps, f.namespace, "absent"))
	f.expect(2, "", "{")(f.Get(ctx, configMaps, f.namespace, "absent"))
}

func ownersWith(labels ...string) policy.Spec {
	return policy.Spec{Needs: policy.Needs{Owners: []resource.Name{resource.ConfigMaps}, OwnerKeys: policy.OwnerKeys{Labels: labels}}}
}

// owner reads the ConfigMap of that name, for a policy that reads some labels.
func (f *fixture) owner(uid string, labels ...string) (string, error) {
	of := lineage.Reference{Resource: resource.ConfigMaps, Namespace: f.namespace, Name: "owner", UID: uid}
	return f.Owner(f.t.Context(), of, policy.OwnerKeys{Labels: labels})
}

func ownerKeys(f *fixture) {
	uid := f.put("ConfigMap", "owner", "labels: {team: red, tier: gold}", "")
	f.prepare(ownersWith("team"))
	f.expect(0, "red", "gold")(f.owner(uid, "team"))
	f.prepare(ownersWith("team", "tier"))
	f.expect(0, `"team":"red","tier":"gold"`, "managedFields")(f.owner(uid, "team", "tier"))
}

func missingOwners(f *fixture) {
	f.put("ConfigMap", "owner", "", "")
	f.prepare(ownersWith())
	stopped := clocktesting.NewFakePassiveClock(time.Now())
	rig.Try(f.cache(keyOf(resource.ConfigMaps, owners))).Must(f.t).missing = cache.NewLRUExpireCacheWithClock(1, stopped)
	for range 3 {
		f.expect(1, "", "{")(f.owner("the uid of an earlier one"))
	}
	stopped.SetTime(stopped.Now().Add(2 * missingFor))
	f.expect(2, "", "{")(f.owner("the uid of an earlier one"))
}

func tokenLabels(f *fixture) {
	f.put("Secret", "meant", `labels: {graft.sh/token: "true"}`, "stringData: {token: sesame}")
	f.put("Secret", "private", "", "stringData: {token: hunter2}")
	f.prepare(policy.Spec{Calls: map[string]*policy.Call{"c": {TokenSecret: "meant"}}})
	f.expect(0, "sesame", `"`)(f.token(f.t.Context(), "meant"))
	_, err := f.token(f.t.Context(), "private")
	rig.Must(f.t, rig.ExpectText(fmt.Sprint(err), `there is no Secret "private"`))
}

func unneededCaches(f *fixture) {
	f.prepare(ownersWith())
	f.prepare(policy.Spec{})
	_, err := f.owner("")
	rig.Must(f.t, rig.ExpectText(fmt.Sprint(err), "no policy in force reads configmaps"))
}

func missingResources(f *fixture) {
	widgets := []resource.Name{{Group: "absent.example", Resource: "widgets"}}
	f.prepare(policy.Spec{Needs: policy.Needs{Owners: widgets}})
	lookup := &policy.Spec{Needs: policy.Needs{Lookups: []resource.Selection{{Resource: widgets[0]}}}}
	f.Prepare(f.t.Context(), []*policy.Spec{lookup})
	rig.Await(f.t, "the reason", func() error {
		return rig.Expect(errors.Is(f.Check(lookup), ErrNotInstalled), "it is %v", f.Check(lookup))
	})
}

func warmCacheStays(f *fixture) {
	ctx, uid := f.t.Context(), f.put("ConfigMap", "owner", "labels: {team: red, tier: gold}", "")
	first, second, third := ownersWith("team"), ownersWith("tier"), ownersWith("other")
	f.prepare(first)
	f.lists.Lock()
	f.Prepare(ctx, []*policy.Spec{&first, &second})
	f.Prepare(ctx, []*policy.Spec{&first, &second, &third})
	if warm, cold := f.Check(&first), f.Check(&second); warm != nil || !errors.Is(cold, watch.ErrSyncing) {
		f.t.Errorf("the first policy gives %v, and the second %v", warm, cold)
	}
	f.expect(0, "red", "gold")(f.owner(uid, "team"))
	f.expect(1, "gold", "managedFields")(f.owner(uid, "tier"))
	f.lists.Unlock()
	rig.Await(f.t, "the old caches to go", func() error {
		f.pool.mu.RLock()
		defer f.pool.mu.RUnlock()
		return rig.Expect(len(f.pool.shelves) == 1, "there are %d", len(f.pool.shelves))
	})
	f.expect(1, "gold", "managedFields")(f.owner(uid, "tier"))
}

func overflow(f *fixture) {
	ctx, large := f.t.Context(), "data: {a: "+strings.Repeat("x", budget/4)+"}"
	f.put("ConfigMap", "site", "", "data: {region: north}")
	for i := range 6 {
		f.put("ConfigMap", fmt.Sprint("large-", i), "", large)
	}
	lookup, bystander := policy.Spec{Needs: policy.Needs{Lookups: []resource.Selection{configMaps}}}, policy.Spec{Needs: policy.Needs{Namespaces: true}}
	f.Prepare(ctx, []*policy.Spec{&lookup, &bystander})
	bound := rig.Try(f.cache(keyOf(resource.ConfigMaps, lookups))).Must(f.t).bound.Load()
	rig.Await(f.t, "the lists", func() error { return errors.Join(bound.feed.Err(), f.Check(&bystander)) })
	rig.Must(f.t, rig.ExpectText(fmt.Sprint(f.Overflow(&lookup)), "configmaps do not fit in the 1 MiB"))
	rig.Must(f.t, errors.Join(f.Check(&lookup), f.Overflow(&bystander), rig.Expect(f.Used() <= budget, "%d bytes are in use", f.Used())))
	f.expect(0, `"kind":"ConfigMap"`, "xxx")(f.Get(ctx, configMaps, f.namespace, "site"))
	for i := range 6 {
		rig.Must(f.t, rig.ExpectText(rig.Try(f.Get(ctx, configMaps, f.namespace, fmt.Sprint("large-", i))).Must(f.t), "xxx"))
	}
	if f.gets.Load() != 3 {
		f.t.Errorf("%d of the six were read live, where three fit", f.gets.Load())
	}

	rig.Must(f.t, f.api.CoreV1().ConfigMaps(f.namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	rig.Await(f.t, "room", func() error { return rig.Expect(bound.shelf.WantsRelist(), "%d bytes are in use", f.Used()) })
	_, finish := bound.shelf.Relist()
	finish()
	rig.Must(f.t, f.Overflow(&lookup))
}

func boundedRequests(f *fixture) {
	greedy, modest := policy.Spec{Name: "greedy"}, ownersWith()
	for i := range policy.MaxListed {
		absent := resource.Name{Group: "absent.example", Resource: fmt.Sprintf("w%ds", i)}
		greedy.Needs.Lookups = append(greedy.Needs.Lookups, resource.Selection{Resource: absent})
	}
	if warnings := f.Advise(f.t.Context(), []*policy.Spec{&greedy, &greedy}); len(warnings) == 0 || f.requests.Load() != maxQuestions {
		f.t.Errorf("%d requests gave %d warnings", f.requests.Load(), len(warnings))
	}
	f.Prepare(f.t.Context(), []*policy.Spec{&greedy, &modest})
	rig.Await(f.t, "the modest policy", func() error { return f.Check(&modest) })
	rig.Must(f.t, rig.ExpectText(fmt.Sprint(f.Check(&greedy)), "at most 100 resources"))
}

func partialList(f *fixture) {
	for i := range 3 {
		f.put("ConfigMap", fmt.Sprint("large-", i), "labels: {size: large}", "data: {a: "+strings.Repeat("x", budget/2)+"}")
	}
	f.put("ConfigMap", "small", "", "data: {}")
	large := resource.Selection{Resource: resource.ConfigMaps, Namespace: f.namespace, Labels: "size=large"}
	spec := policy.Spec{Needs: policy.Needs{Lookups: []resource.Selection{large}}}
	f.prepare(spec)
	objects, err := f.List(f.t.Context(), large, f.namespace)
	if len(objects) != 3 || err != nil || f.Overflow(&spec) == nil {
		f.t.Errorf("got %d objects, %v, and the overflow %v", len(objects), err, f.Overflow(&spec))
	}
}

func uncachedReads(f *fixture) {
	f.put("ConfigMap", "site", "", "data: {region: north}")
	f.put("Secret", "key", "", "stringData: {a: hunter2}")
	f.expect(1, "north", "managedFields")(f.Get(f.t.Context(), configMaps, f.namespace, "site"))
	f.expect(1, "", "{")(f.Get(f.t.Context(), configMaps, f.namespace, "../secrets/key"))
	_, err := f.Get(f.t.Context(), secrets, f.namespace, "key")
	rig.Must(f.t, rig.ExpectText(fmt.Sprint(err), "no policy in force reads secrets"))
}

func controllers(f *fixture) {
	ctx := f.t.Context()
	uid := f.put("ReplicationController", "web", "", "spec: {selector: {app: web}, template: {metadata: {labels: {app: web}}, spec: {containers: [{name: a, image: a}]}}}")
	of := lineage.Reference{Resource: resource.Name{Resource: "replicationcontrollers"}, Namespace: f.namespace, Name: "web", UID: uid}
	f.expect(0, "", "{")(f.Controller(ctx, of, false))
	f.Notice(apiserver.Write{
		Resource: resource.Pods, Operation: apiserver.Update, Object: jsontree.Literal(`{"metadata":{}}`),
		OldObject: jsontree.Literal(fmt.Sprintf(`{"metadata":{"ownerReferences":[{"uid":%q,"controller":true}]}}`, uid)),
	})
	f.expect(1, `"selector":{"app":"web"}`, "template")(f.Controller(ctx, of, false))
	of.UID = "that of an earlier one"
	f.expect(2, "", "{")(f.Controller(ctx, of, true))
}

func everyNamespace(f *fixture) {
	ctx, large := f.t.Context(), map[string]bool{}
	for range 6 {
		name := f.api.Namespace(f.t, "large", nil)
		annotate := func(value string) {
			patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"a":%q}}}`, value)
			rig.Try(f.api.CoreV1().Namespaces().Patch(context.WithoutCancel(ctx), name, types.MergePatchType, patch, metav1.PatchOptions{})).Must(f.t)
		}
		annotate(strings.Repeat("x", budget/5))
		f.t.Cleanup(func() { annotate("") })
		large[name] = true
	}
	if _, err := f.Namespaces(); !errors.Is(err, watch.ErrSyncing) {
		f.t.Errorf("with no policy, got %v", err)
	}
	f.Prepare(ctx, []*policy.Spec{{Copies: []resource.Selection{secrets}}})
	rig.Await(f.t, "the namespaces", func() error { _, err := f.Namespaces(); return err })
	var listed, held int
	for _, n := range rig.Try(f.Namespaces()).Must(f.t) {
		if large[n.Name] {
			listed, held = listed+1, held+strings.Count(n.JSON, `"a":"x`)
		}
	}
	if listed != 6 || held != 4 || f.Used() > budget {
		f.t.Errorf("%d are listed and %d held, in %d bytes", listed, held, f.Used())
	}
	_, finish := (*f.caches.Load())[namespacesKey()].bound.Load().roll.Relist()
	finish()
	if left := rig.Try(f.Namespaces()).Must(f.t); len(left) > 0 {
		f.t.Errorf("an empty list leaves %d", len(left))
	}
}

func staleNamespace(f *fixture) {
	f.broken.Store(new("watch=true"))
	f.prepare(policy.Spec{Needs: policy.Needs{Namespaces: true}})
	rig.Await(f.t, "the watch to break", func() error { return rig.Expect(f.Staleness() > 0, "it works") })
	f.lists.Lock()
	defer f.lists.Unlock()
	f.api.MustApply(f.t, "{apiVersion: v1, kind: Namespace, metadata: {name: "+f.namespace+", labels: {tier: gold}}}")
	read := func(want string) error {
		text, err := f.Get(f.t.Context(), resource.Selection{Resource: resource.Namespaces}, "", f.namespace)
		return errors.Join(err, rig.ExpectText(text, want))
	}
	rig.Await(f.t, "the new label", func() error { return read("gold") })
	f.broken.Store(new("/"))
	rig.Must(f.t, read(f.namespace))
}
