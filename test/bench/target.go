package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	admissionv1 "k8s.io/api/admission/v1"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/rig"
)

const connections = 16

// A target is a webhook server under measurement.
type target struct {
	name, url, review string
	pid               int
	client            *http.Client
	// check judges a patched Pod. It is nil for the floor.
	check func(pod string) error

	sent           atomic.Int64
	cpu, latencies []time.Duration
}

// send sends a review with a uid, a name and an image of its own.
func (g *target) send(ctx context.Context, n int64) error {
	serial := fmt.Sprintf("%08d", n)
	review := strings.Replace(g.review, "1389ae00", serial, 1)
	review = strings.Replace(review, "checkout-7d9c5b6f48-", "checkout-"+serial+"-", 1)
	review = strings.Replace(review, "checkout:2.14.1", "checkout:"+serial, 1)
	answer, err := rig.Post(ctx, g.client, g.url, review)
	if err != nil || g.check == nil {
		return err
	}
	// Applying every patch would take the machine from the server.
	if err := rig.ExpectText(answer, serial, `"allowed":true`, `"patch":"`); err != nil || n%64 != 0 {
		return err
	}
	var decoded admissionv1.AdmissionReview
	if err := json.Unmarshal([]byte(answer), &decoded); err != nil {
		return err
	}
	patch, err := jsonpatch.DecodePatch(decoded.Response.Patch)
	if err != nil {
		return err
	}
	patched, err := patch.Apply([]byte(jsontree.Literal(review).At("request", "object").JSON()))
	if err != nil {
		return err
	}
	return g.check(string(patched))
}

func (g *target) run(t rig.T, record bool) {
	var senders errgroup.Group
	var mu sync.Mutex
	first, before, end := g.sent.Load(), cpuTime(t, g.pid), time.Now().Add(roundLength)
	for range connections {
		senders.Go(func() error {
			for start := time.Now(); start.Before(end); start = time.Now() {
				if err := g.send(t.Context(), g.sent.Add(1)); err != nil {
					return fmt.Errorf("%s: %w", g.name, err)
				}
				if took := time.Since(start); record {
					mu.Lock()
					g.latencies = append(g.latencies, took)
					mu.Unlock()
				}
			}
			return nil
		})
	}
	if rig.Must(t, senders.Wait()); record {
		g.cpu = append(g.cpu, (cpuTime(t, g.pid)-before)/time.Duration(g.sent.Load()-first))
	}
}

// didTheJob checks a Pod for what policy.yaml adds.
func didTheJob(text string) error {
	object := jsontree.Literal(text)
	return cmp.Or(everyContainerHas(object, "CLUSTER_NAME", "bench"), rig.Expect(
		object.At("metadata", "labels", "injected").Str() == "yes-please" && pod.Container(object.Get("spec"), "log-shipper") != nil,
		"the label or the sidecar is missing: %s", text))
}

func didTheFullJob(text string) error {
	return cmp.Or(everyContainerHas(jsontree.Literal(text), "TENANT_ID", "acme"),
		rig.ExpectText(text, `"graft.sh/owner.name":"checkout"`, `"registry.lan:5000/hub/acme/agent:2"`, `"injected-by":"graft"`))
}

func everyContainerHas(object *jsontree.Node, variable, value string) error {
	containers := pod.Containers(object.Get("spec"))
	for _, c := range containers {
		if c.Get("env").Find("name", variable).Get("value").Str() != value || len(c.At("resources", "requests").Children()) != 2 {
			return fmt.Errorf("this container lacks its variable or requests: %s", c.JSON())
		}
	}
	return rig.Expect(len(containers) == 3 && pod.Container(object.Get("spec"), "app").At("resources", "requests", "cpu").Str() == "250m",
		"wrong containers: %s", object.JSON())
}

// cpuTime returns a process's user and system time, which /proc counts in hundredths of a second.
func cpuTime(t rig.T, pid int) time.Duration {
	fields := strings.Fields(string(rig.Try(os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))).Must(t)))
	return time.Duration(rig.Try(strconv.Atoi(fields[13])).Must(t)+rig.Try(strconv.Atoi(fields[14])).Must(t)) * 10 * time.Millisecond
}

func peakMiB(t rig.T, pid int) float64 {
	status := string(rig.Try(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))).Must(t))
	return rig.Try(strconv.ParseFloat(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindStringSubmatch(status)[1], 64)).Must(t) / 1024
}
