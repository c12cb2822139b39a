package watch_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"graft.sh/graft/internal/control/watch"
)

// cutWatches is an API server that lists nothing, and hangs up on each watch.
type cutWatches struct{}

func (cutWatches) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Query().Has("watch") {
		return nil, io.EOF
	}
	answer := httptest.NewRecorder()
	answer.Header().Set("Content-Type", "application/json")
	_, _ = answer.WriteString(`{"apiVersion":"v1","kind":"SecretList","metadata":{"resourceVersion":"1"}}`)
	return answer.Result(), nil
}

// Where a watch times out or is cut before its headers, client-go reports no error.
func TestAWatchThatNeverStartsCountsAsBroken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, err := kubernetes.NewForConfig(&rest.Config{Host: "http://api.example", Transport: cutWatches{}})
		if err != nil {
			t.Fatal(err)
		}
		mirror := watch.Signal(client.CoreV1().Secrets("n"), watch.Options{})
		go mirror.Run(t.Context())
		time.Sleep(time.Minute) // of the test's own clock
		if mirror.Staleness() == 0 || mirror.Err() != nil {
			t.Errorf("it has been stale for %s, with the error %v", mirror.Staleness(), mirror.Err())
		}
	})
}

// A quietServer has one Secret, and watches that stay silent until they time out. That is what
// a real API server gives a watch from a resourceVersion that it has not reached.
type quietServer struct {
	version      atomic.Int64
	unauthorized atomic.Bool
}

func (s *quietServer) RoundTrip(r *http.Request) (*http.Response, error) {
	answer := httptest.NewRecorder()
	answer.Header().Set("Content-Type", "application/json")
	switch {
	case s.unauthorized.Load():
		answer.WriteHeader(http.StatusUnauthorized)
	case r.URL.Query().Has("watch"):
		timeout, _ := time.ParseDuration(r.URL.Query().Get("timeoutSeconds") + "s")
		body, end := io.Pipe()
		time.AfterFunc(timeout, func() { _ = end.Close() })
		return &http.Response{StatusCode: http.StatusOK, Header: answer.Header(), Body: body}, nil
	default:
		_, _ = fmt.Fprintf(answer, `{"apiVersion":"v1","kind":"SecretList","metadata":{"resourceVersion":"%d"},`+
			`"items":[{"metadata":{"name":"a","resourceVersion":"%[1]d"}}]}`, s.version.Load())
	}
	return answer.Result(), nil
}

func TestAWatchThatHasGoneSilentIsNoticedWithinAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &quietServer{}
		server.version.Store(3000)
		client, err := kubernetes.NewForConfig(&rest.Config{Host: "http://api.example", Transport: server})
		if err != nil {
			t.Fatal(err)
		}
		mirror := watch.New(client.CoreV1().Secrets(""), watch.Options{}, (*corev1.Secret).GetResourceVersion)
		go mirror.Run(t.Context())
		expect := func(when, version string, stale bool) {
			time.Sleep(time.Minute)
			if got, _ := mirror.Get("", "a"); got != version || (mirror.Staleness() > 0) != stale {
				t.Errorf("%s it has version %s, and has been stale for %s", when, got, mirror.Staleness())
			}
		}
		expect("at first", "3000", false)
		server.version.Store(3001)
		expect("while nothing is wrong, it lists nothing again:", "3000", false)
		server.version.Store(1000)
		expect("after a restore of etcd", "1000", false)
		server.unauthorized.Store(true)
		expect("when its token is void", "1000", true)
		server.version.Store(5000)
		server.unauthorized.Store(false)
		expect("after an outage, in which anything may have happened,", "5000", false)
	})
}
