package registration

import (
	"fmt"
	"testing"
	"time"

	"graft.sh/graft/internal/control/endpoints"
	"graft.sh/graft/internal/rig"
)

func TestAWayCountsOnceItHasBeenOpenWithoutABreakForTheSettleTime(t *testing.T) {
	const settle = 3 * time.Second
	some, both := Reach{Some: true}, Reach{Some: true, This: true}
	var streak Streak
	for _, look := range []struct {
		second     int64
		open, want Reach
	}{
		{1, some, Reach{}},
		{3, both, Reach{}},
		{4, both, some},
		{6, both, both},
		{7, some, some},
		{8, Reach{}, Reach{}},
		{9, both, Reach{}},
		{12, both, both},
	} {
		now := time.Unix(look.second, 0)
		streak = streak.Extend(look.open, now)
		if got := streak.Settled(settle, now); got != look.want {
			t.Errorf("at second %d it is %+v, want %+v", look.second, got, look.want)
		}
	}
}

func TestWhatASyncLeftIsTakenUpWhenItCanBe(t *testing.T) {
	now := time.Unix(100, 0)
	for name, c := range map[string]struct {
		left  outcome
		reach Reach
		want  bool
	}{
		"nothing is left":                       {outcome{}, Reach{Some: true, This: true}, false},
		"no replica can be reached":             {outcome{provisional: true}, Reach{}, false},
		"another replica can":                   {outcome{provisional: true}, Reach{Some: true}, true},
		"another cannot vouch for this address": {outcome{provisional: true, moving: true}, Reach{Some: true}, false},
		"this one can":                          {outcome{provisional: true, moving: true}, Reach{This: true}, true},
		"it has just yielded":                   {outcome{yieldedAt: now.Add(-recheck)}, Reach{}, false},
		"it yielded a while ago":                {outcome{yieldedAt: now.Add(-2 * recheck)}, Reach{}, true},
	} {
		if got := c.left.due(c.reach, now); got != c.want {
			t.Errorf("when %s, due is %t", name, got)
		}
	}
}

func TestWhichWaysARouteFindsOpen(t *testing.T) {
	const endpoint = `{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4,
		metadata: {namespace: %s, name: s, labels: {kubernetes.io/service-name: s}},
		endpoints: [{addresses: [192.0.2.1], conditions: {ready: %t}}]}`
	for name, c := range map[string]struct {
		spec, url     string
		endpointReady bool
		want          Reach
	}{
		"a Service with no ready endpoint": {spec: "ports: [{port: 443}]"},
		"a Service with one":               {spec: "ports: [{port: 443}]", endpointReady: true, want: Reach{Some: true, This: true}},
		"an ExternalName":                  {spec: "type: ExternalName, externalName: localhost", want: Reach{This: true}},
		"a URL":                            {spec: "ports: [{port: 443}]", url: "https://g.example", endpointReady: true, want: Reach{This: true}},
	} {
		t.Run(name, func(t *testing.T) {
			namespace := cluster.Namespace(t, "route", nil)
			cluster.MustApply(t, fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {namespace: %s, name: s}, spec: {%s}}", namespace, c.spec))
			cluster.MustApply(t, fmt.Sprintf(endpoint, namespace, c.endpointReady))
			route := NewRoute(endpoints.NewService(cluster, namespace, "s", endpoints.Self{}), Settings{URL: c.url})
			go route.Endpoints.Run(t.Context())
			go route.Spec.Run(t.Context())
			rig.Await(t, "the watches", route.Err)
			c.want.Alone = true // outside a Deployment there is no other rollout
			if ready, unready := route.Open("", true), route.Open("", false); ready != c.want || unready != (Reach{Some: c.want.Some, Alone: true}) {
				t.Errorf("a ready replica finds %+v, and an unready one %+v; want %+v", ready, unready, c.want)
			}
		})
	}
}
