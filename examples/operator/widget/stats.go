package widget

import (
	"encoding/json"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const statsPath = "/apis/"

// stats is the smallest of aggregated APIs: it says when the replica started.
//
// It does not check who is asking. One that serves more than this must, with the
// delegated authentication and authorization of k8s.io/apiserver.
func stats() http.Handler {
	const version = "stats.widgets.example/v1"
	mux := http.NewServeMux()
	mux.Handle("GET "+statsPath+version, answer(metav1.APIResourceList{
		TypeMeta:     metav1.TypeMeta{APIVersion: "v1", Kind: "APIResourceList"},
		GroupVersion: version,
		APIResources: []metav1.APIResource{{Name: "starts", SingularName: "start", Kind: "Start", Verbs: []string{"get"}}},
	}))
	mux.Handle("GET "+statsPath+version+"/starts/replica", answer(metav1.PartialObjectMetadata{
		TypeMeta:   metav1.TypeMeta{APIVersion: version, Kind: "Start"},
		ObjectMeta: metav1.ObjectMeta{Name: "replica", CreationTimestamp: metav1.NewTime(time.Now())},
	}))
	return mux
}

func answer[T any](object T) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(object) // it fails only if the caller has gone
	}
}
