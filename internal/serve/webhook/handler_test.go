package webhook

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"k8s.io/utils/clock"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/rig"
	"graft.sh/graft/internal/serve/memory"
	"graft.sh/graft/internal/serve/policystore"
)

var shares = memory.Divide(memory.DefaultLimit)

// fixture has one policy, whose rule looks up the namespace by calling get.
type fixture struct {
	Cluster
	policies             []*engine.Policy
	get                  func(namespace string)
	refreshes, exposures atomic.Int64
	url                  string
	metrics              *Metrics
}

func (f *fixture) Roster() *policystore.Roster {
	policies := f.policies
	if f.refreshes.Load() > 0 {
		late := *policies[0]
		late.Name = "late"
		policies = append(slices.Clip(policies), &late)
	}
	return &policystore.Roster{Set: admit.NewSet(policies...)}
}

func (f *fixture) AtLeast(context.Context, string) (*policystore.Roster, error) {
	return f.Roster(), nil
}

func (*fixture) Admits(_ context.Context, path string) bool      { return path != "/mutate/keyless" }
func (*fixture) Covers(_ context.Context, namespace string) bool { return namespace != "excluded" }

func (f *fixture) Notice(apiserver.Write)              {}
func (f *fixture) Unsaved() error                      { return nil }
func (f *fixture) Refresh(context.Context) error       { f.refreshes.Add(1); return nil }
func (f *fixture) Resolution() *policystore.Resolution { return &policystore.Resolution{} }

func (f *fixture) Get(_ context.Context, _ resource.Selection, _, name string) (string, error) {
	f.get(name)
	return `{"metadata":{"name":"x"}}`, nil
}

func (f *fixture) Kind(resource.Name) string { panic("a bug") }

func start(t *testing.T) *fixture {
	t.Parallel()
	policies, err := engine.Load("p.yaml", []byte(`{apiVersion: graft.sh/v1, kind: Policy, name: known, match: [{resources: [pods]}],
		rules: [{name: r, set: {metadata: {labels: {a: "${namespaceObject.metadata.name}"}}}}, {name: owner, lineage: {}}]}`))
	if err != nil {
		t.Fatal(err)
	}
	f := &fixture{policies: policies, get: func(string) {}, metrics: NewMetrics()}
	server := httptest.NewServer(New(Options{Gate: f, Exposed: func() { f.exposures.Add(1) }, Policies: f, Cluster: f, Memory: shares, Metrics: f.metrics, Clock: clock.RealClock{}}))
	t.Cleanup(server.Close)
	f.url = server.URL
	return f
}

func reviewOf(namespace, object string) string {
	return `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"1","operation":"CREATE",` +
		`"resource":{"resource":"pods"},"namespace":"` + namespace + `","object":` + object + `}}`
}

func (f *fixture) send(t *testing.T, method, path, contentType string, body io.Reader) (int, string) {
	request, err := http.NewRequestWithContext(t.Context(), method, f.url+path, body)
	if err != nil {
		return 0, err.Error()
	}
	request.Header.Set("Content-Type", contentType)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	answer, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(answer)
}

func (f *fixture) post(t *testing.T, path, body string) (int, string) {
	return f.send(t, http.MethodPost, path, "application/json", strings.NewReader(body))
}

func TestBadRequestsGetAClearHTTPError(t *testing.T) {
	f, good := start(t), reviewOf("shop", "{}")
	expect := func(wantStatus int, want string) func(int, string) {
		return func(status int, answer string) {
			t.Helper()
			if status != wantStatus || !strings.Contains(answer, want) {
				t.Errorf("got %d %.200s, want %d and %q", status, answer, wantStatus, want)
			}
		}
	}
	const path = "/mutate/known"
	expect(200, `"patch"`)(f.send(t, http.MethodPost, path, "Application/JSON; charset=utf-8", io.MultiReader(strings.NewReader(good))))
	expect(200, `"patch"`)(f.post(t, "/mutate/late", good))
	expect(404, "no webhook is served")(f.post(t, "/admin", good))
	expect(404, "no webhook is served")(f.post(t, "/chain/mutate/perhaps/1/a", good))
	expect(404, "no policy named")(f.post(t, "/mutate/stranger", good))
	expect(405, "must be POSTed")(f.send(t, http.MethodGet, path, "", nil))
	expect(415, "application/json")(f.send(t, http.MethodPost, path, "text/plain", strings.NewReader(good)))
	expect(400, "JSON ends early")(f.post(t, path, ""))
	expect(400, "JSON ends early")(f.post(t, path, good[:len(good)-9]))
	expect(400, "invalid JSON at byte 1")(f.post(t, path, "{garbage"))
	expect(400, "expected an AdmissionReview")(f.post(t, path, "[]"))
	expect(400, "lacks request.object")(f.post(t, path, reviewOf("shop", "7")))
	expect(400, "lacks request.oldObject")(f.post(t, path, strings.Replace(good, "CREATE", "DELETE", 1)))
	expect(400, "nested more than")(f.post(t, path, reviewOf("shop", strings.Repeat("[", 1<<20))))
	expect(413, "larger than 16 MiB")(f.send(t, http.MethodPost, path, "application/json", io.MultiReader(strings.NewReader(strings.Repeat(" ", maxReview+1)))))
	expect(500, "more than 262144 values")(f.post(t, path, reviewOf("shop", `{"metadata":{"labels":{`+strings.Repeat(`"":0,`, 1<<19)+`"":0}}}`)))
	expect(500, "an internal error")(f.post(t, path, reviewOf("shop", `{"metadata":{"ownerReferences":[{"apiVersion":"apps/v1"}]}}`)))

	// A caller must not be able to make up series.
	if err := testutil.CollectAndCompare(f.metrics.reviews, strings.NewReader(`
# HELP graft_reviews_total Reviews answered.
# TYPE graft_reviews_total counter
graft_reviews_total{outcome="bad_request",policy="",webhook=""} 2
graft_reviews_total{outcome="bad_request",policy="",webhook="mutate"} 11
graft_reviews_total{outcome="fault",policy="known",webhook="mutate"} 2
graft_reviews_total{outcome="patched",policy="known",webhook="mutate"} 1
graft_reviews_total{outcome="patched",policy="late",webhook="mutate"} 1
`)); err != nil {
		t.Error(err)
	}
}

// oneConnection is a listener that needs no network, so that a test's clock can jump.
type oneConnection struct {
	net.Listener
	conn net.Conn
}

func (*oneConnection) Close() error { return nil }

func (l *oneConnection) Accept() (net.Conn, error) {
	conn := l.conn
	if conn == nil {
		return nil, net.ErrClosed
	}
	l.conn = nil
	return conn, nil
}

func TestAClientThatPromisesTooMuchOrStallsIsTurnedAway(t *testing.T) {
	for length, want := range map[int]int{maxReview + 1: http.StatusRequestEntityTooLarge, 100: http.StatusRequestTimeout} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			server := &http.Server{Handler: New(Options{Gate: &fixture{}, Exposed: func() {}, Memory: shares, Metrics: NewMetrics(), Clock: clock.RealClock{}}), ReadHeaderTimeout: time.Minute}
			_ = server.Serve(&oneConnection{conn: far}) // it ends once it has accepted
			const request = "POST /mutate/known HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n{"
			_, _ = fmt.Fprintf(near, request, length)
			response, err := http.ReadResponse(bufio.NewReader(near), nil)
			if err != nil || response.StatusCode != want {
				t.Fatalf("got %v, %v; want status %d", response, err, want)
			}
			_, _ = response.Body.Close(), near.Close()
			time.Sleep(time.Minute) // of the test's own clock: net/http lingers before it closes
		})
	}
}

func TestLargeReviewsWaitTheirTurnAndLeaveRoomForSmallOnes(t *testing.T) {
	const size = 4 << 20
	t.Run("many bytes", func(t *testing.T) {
		fillUp(t, shares.LargeReviews/size, `{"a":"`+strings.Repeat("x", size-2*overhead)+`"}`)
	})
	t.Run("many values", func(t *testing.T) {
		fillUp(t, shares.Trees/size, `{"a":[`+strings.Repeat("0,", size/nodeSize-100)+`0]}`)
	})
}

// fillUp expects there to be room for so many reviews of an object, and no more.
func fillUp(t *testing.T, room int, object string) {
	f := start(t)
	inside, release := make(chan struct{}, 2*room), make(chan struct{})
	f.get = func(namespace string) {
		if strings.HasPrefix(namespace, "large") {
			inside <- struct{}{}
			<-release
		}
	}
	large := reviewOf("large", object)
	var senders sync.WaitGroup
	for i := range room {
		senders.Go(func() {
			if status, answer := f.post(t, "/mutate/known?timeout=30s", reviewOf(fmt.Sprint("large-", i), object)); status != http.StatusOK {
				t.Errorf("got %d %s", status, answer)
			}
		})
		<-inside
	}
	if status, answer := f.post(t, "/mutate/known?timeout=200ms", large); status == http.StatusOK || len(inside) > 0 {
		t.Errorf("one too many was let in: %d %s", status, answer)
	}
	if got := testutil.ToFloat64(f.metrics.reviews.WithLabelValues("", "mutate", "fault")); got != 1 {
		t.Errorf("%v were turned away", got)
	}
	if status, answer := f.post(t, "/mutate/known", reviewOf("small", "{}")); status != http.StatusOK {
		t.Errorf("a small review got %d %s", status, answer)
	}
	close(release)
	senders.Wait()
}

func TestARequestEndsBeforeTheAPIServerGivesUp(t *testing.T) {
	for query, want := range map[string]time.Duration{
		"timeout=5s": 4500 * time.Millisecond, "a=b&timeout=1s&c=d": 500 * time.Millisecond, "timeout=9h": 29500 * time.Millisecond,
		"": 9500 * time.Millisecond, "timeout=-1s": 9500 * time.Millisecond,
	} {
		if got := admit.Patience(timeoutOf(query)); got != want {
			t.Errorf("%q gives %s, want %s", query, got, want)
		}
	}
}

func TestAFaultRefusesANodeCriticalPod(t *testing.T) {
	f := start(t)
	for want, object := range map[string]string{
		"nested more than":   strings.Repeat("[", 1<<20),
		"larger than 16 MiB": strings.Repeat(" ", maxReview) + "{}",
	} {
		status, answer := f.post(t, "/chain/validate/node-critical/1/a", reviewOf("shop", object))
		if status != http.StatusOK || !strings.Contains(answer, `"uid":"1","allowed":false`) || !strings.Contains(answer, want) {
			t.Errorf("got %d %s, want a refusal with %q", status, answer, want)
		}
	}
}

type unreadable struct{ t *testing.T }

func (u unreadable) Read([]byte) (int, error) {
	u.t.Error("the body was read")
	return 0, io.EOF
}

func TestAStrangerIsRefusedAndCountedApart(t *testing.T) {
	f, recorder := start(t), httptest.NewRecorder()
	handler := New(Options{Gate: f, Metrics: f.metrics}) // with no budget to take from
	handler.ServeHTTP(recorder, httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/mutate/keyless", unreadable{t}))
	f.get = func(string) { t.Error("a rule ran") }
	status, _ := f.post(t, "/mutate/known", reviewOf("excluded", "{}"))
	if recorder.Code != http.StatusForbidden || status != http.StatusForbidden {
		t.Errorf("the answers are %d and %d", recorder.Code, status)
	}
	for _, reason := range []string{noKey, excludedNamespace} {
		if got := testutil.ToFloat64(f.metrics.refusals.WithLabelValues(reason)); got != 1 {
			t.Errorf("%v were counted for the %s", got, reason)
		}
	}
}

func TestOnlyALateAnswerExposesTheKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{get: func(string) {}}
		f.policies = rig.Try(engine.Load("p.yaml", []byte(`{apiVersion: graft.sh/v1, kind: Policy, name: p, match: [{resources: [pods]}],
			rules: [{name: r, set: {metadata: {labels: {a: "${namespaceObject.metadata.name}"}}}}]}`))).Must(t)
		for want, delay := range []time.Duration{0, 2 * time.Second} {
			f.get = func(string) { time.Sleep(delay) }
			request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/mutate/p?timeout=1s", strings.NewReader(reviewOf("shop", "{}")))
			request.Header.Set("Content-Type", "application/json")
			New(Options{Gate: f, Exposed: func() { f.exposures.Add(1) }, Policies: f, Cluster: f, Memory: shares, Metrics: NewMetrics(), Clock: clock.RealClock{}}).
				ServeHTTP(httptest.NewRecorder(), request)
			if got := f.exposures.Load(); got != int64(want) {
				t.Errorf("after %s there are %d exposures", delay, got)
			}
		}
	})
}
