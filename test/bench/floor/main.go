// The floor reads a review and gives a constant answer. No webhook can cost less.
// Its arguments are an address, and the folder of tls.crt and tls.key.
package main

import (
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"time"
)

func main() {
	server := &http.Server{Addr: os.Args[1], ReadHeaderTimeout: time.Minute}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":"1","allowed":true}}`)
	})
	log.Fatal(server.ListenAndServeTLS(filepath.Join(os.Args[2], "tls.crt"), filepath.Join(os.Args[2], "tls.key")))
}
