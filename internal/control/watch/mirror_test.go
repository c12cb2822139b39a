package watch_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/rig"
)

// Where a watch times out or is cut before its headers, client-go reports no error.
func TestAWatchThatNeverStartsCountsAsBroken(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("watch") {
			panic(http.ErrAbortHandler)
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write([]byte(`{"apiVersion":"v1","kind":"SecretList","metadata":{"resourceVersion":"1"}}`))
	}))
	t.Cleanup(server.Close)
	client := rig.Try(kubernetes.NewForConfig(&rest.Config{Host: server.URL})).Must(t)
	mirror := watch.Signal(client.CoreV1().Secrets("n"), watch.Options{})
	go mirror.Run(t.Context())
	rig.Await(t, "staleness", func() error { return rig.Expect(mirror.Staleness() > 0, "there is none") })
	rig.Must(t, mirror.Err())
}
