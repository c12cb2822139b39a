// The floor reads a review and decides nothing. No webhook can cost less. Its arguments are an
// address, the folder of tls.crt and tls.key and, if Pods are to get one, a patch in base64.
package main

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"time"
)

const answer = `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":"%.36s","allowed":true%s}}`

func main() {
	server := &http.Server{Addr: os.Args[1], ReadHeaderTimeout: time.Minute}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if len(os.Args) < 4 {
			_, _ = io.Copy(io.Discard, r.Body)
			_, _ = fmt.Fprintf(w, answer, "1", "")
			return
		}
		review, patch := make([]byte, max(r.ContentLength, 0)), ""
		_, _ = io.ReadFull(r.Body, review)
		if !bytes.Contains(review, []byte("yes-please")) { // the second pass has the label
			patch = `,"patchType":"JSONPatch","patch":"` + os.Args[3] + `"`
		}
		_, uid, _ := bytes.Cut(review, []byte(`"uid":"`))
		_, _ = fmt.Fprintf(w, answer, uid, patch)
	})
	log.Fatal(server.ListenAndServeTLS(filepath.Join(os.Args[2], "tls.crt"), filepath.Join(os.Args[2], "tls.key")))
}
