package caches

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/rest"
	clocktesting "k8s.io/utils/clock/testing"

	"graft.sh/graft/internal/engine/policy"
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
	next http.RoundTripper
}

func (f *fixture) RoundTrip(r *http.Request) (*http.Response, error) {
	if strings.Contains(r.URL.Path, "/namespaces/"+f.namespace+"/") && r.URL.RawQuery == "" {
		f.gets.Add(1)
	}
	return f.next.RoundTrip(r)
}

func newFixture(t *testing.T, api *rig.Cluster) *fixture {
	f := &fixture{t: t, api: api, namespace: api.Namespace(t, "caches", nil), next: rig.Try(rest.TransportFor(api.Config)).Must(t)}
	f.Cluster = rig.Try(New(api.Config, &http.Client{Transport: f}, f.namespace)).Must(t)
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
		"a lookup comes from the cache, and a miss from the API server": lookups,
		"an owner has only the keys that are read":                      ownerKeys,
		"a missing owner is asked for once":                             missingOwners,
		"a Secret is a token only if it is labelled":                    tokenLabels,
		"a cache that no policy needs is stopped":                       unneededCaches,
		"a missing CRD breaks a lookup, and not a walk":                 missingResources,
	} {
		t.Run(name, func(t *testing.T) { test(newFixture(t, api)) })
	}
}

func lookups(f *fixture) {
	f.put("ConfigMap", "site", "", "data: {region: north}")
	f.put("Secret", "key", "labels: {a: b}, annotations: {copy: hunter2}", "stringData: {hunter2: x}")
	f.prepare(policy.Spec{Needs: policy.Needs{Lookups: []resource.Name{resource.ConfigMaps, resource.Secrets}}})
	ctx := f.t.Context()
	f.expect(0, "north", "managedFields")(f.Get(ctx, resource.ConfigMaps, f.namespace, "site"))
	f.expect(0, `"a":"b"`, "hunter2")(f.Get(ctx, resource.Secrets, f.namespace, "key"))
	f.expect(0, "", "{")(f.Get(ctx, resource.ConfigMaps, f.namespace, "../secrets/key"))
	f.expect(1, "", "{")(f.Get(ctx, resource.ConfigMaps, f.namespace, "absent"))
	f.expect(2, "", "{")(f.Get(ctx, resource.ConfigMaps, f.namespace, "absent"))
}

func ownersWith(labels ...string) policy.Spec {
	return policy.Spec{Needs: policy.Needs{Owners: []resource.Name{resource.ConfigMaps}, OwnerKeys: policy.OwnerKeys{Labels: labels}}}
}

func ownerKeys(f *fixture) {
	uid := f.put("ConfigMap", "owner", "labels: {team: red, tier: gold}", "")
	f.prepare(ownersWith("team"))
	f.expect(0, "red", "gold")(f.Owner(f.t.Context(), resource.ConfigMaps, f.namespace, "owner", uid))
	f.prepare(ownersWith("team", "tier"))
	f.expect(0, `"team":"red","tier":"gold"`, "managedFields")(f.Owner(f.t.Context(), resource.ConfigMaps, f.namespace, "owner", uid))
}

func missingOwners(f *fixture) {
	f.put("ConfigMap", "owner", "", "")
	f.prepare(ownersWith())
	stopped := clocktesting.NewFakePassiveClock(time.Now())
	rig.Try(f.cache(cacheKey{resource.ConfigMaps, owners})).Must(f.t).missing = cache.NewLRUExpireCacheWithClock(1, stopped)
	for range 3 {
		f.expect(1, "", "{")(f.Owner(f.t.Context(), resource.ConfigMaps, f.namespace, "owner", "the uid of an earlier one"))
	}
	stopped.SetTime(stopped.Now().Add(2 * missingFor))
	f.expect(2, "", "{")(f.Owner(f.t.Context(), resource.ConfigMaps, f.namespace, "owner", "the uid of an earlier one"))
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
	_, err := f.Owner(f.t.Context(), resource.ConfigMaps, f.namespace, "owner", "")
	rig.Must(f.t, rig.ExpectText(fmt.Sprint(err), "no policy in force reads configmaps"))
}

func missingResources(f *fixture) {
	widgets := []resource.Name{{Group: "absent.example", Resource: "widgets"}}
	f.prepare(policy.Spec{Needs: policy.Needs{Owners: widgets}})
	lookup := &policy.Spec{Needs: policy.Needs{Lookups: widgets}}
	f.Prepare(f.t.Context(), []*policy.Spec{lookup})
	rig.Await(f.t, "the reason", func() error {
		return rig.Expect(errors.Is(f.Check(lookup), ErrNotInstalled), "it is %v", f.Check(lookup))
	})
}
