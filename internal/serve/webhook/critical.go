package webhook

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"

	"graft.sh/graft/internal/admit"
)

// Node-critical Pods come through an entry that fails open; package registration says why. So whatever goes wrong with
// such a review is answered with a denial.

// The API server puts the uid near the start of a review.
var uidField = regexp.MustCompile(`"request":\s*{\s*"uid":\s*"([\w-]+)"`)

// peekUID finds a review's uid without taking it in, so that even one that there is no room for can be refused.
func peekUID(r *http.Request) string {
	body := bufio.NewReaderSize(r.Body, 256)
	r.Body = io.NopCloser(body)
	start, _ := body.Peek(body.Size()) // reading it again gives the error
	if match := uidField.FindSubmatch(start); match != nil {
		return string(match[1])
	}
	return ""
}

// writeRefusal answers a fault with a denial.
func writeRefusal(w http.ResponseWriter, r *http.Request, uid string, cause error) {
	_, _ = io.CopyN(io.Discard, r.Body, maxReview) // a caller that cannot finish sending may not read the answer
	refusal := admit.Answer{UID: strconv.Quote(uid), Denial: fmt.Sprintf("%.1000s", cause), IsFault: true}
	writeJSON(w, http.StatusOK, refusal.AppendReview(nil))
}
