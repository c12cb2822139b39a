package watch_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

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
