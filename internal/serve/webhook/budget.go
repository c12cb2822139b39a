package webhook

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sync/semaphore"
)

const (
	// maxReview holds two objects of the largest size, with JSON's escaping.
	maxReview = 16 << 20
	// Small and large reviews have separate budgets, so that a few huge or slow
	// ones cannot hold up the everyday Pods.
	maxSmallReview           = 256 << 10
	smallBudget, largeBudget = 24 << 20, 32 << 20
	// overhead is charged on top of each body, and so bounds concurrency.
	overhead = 16 << 10
	// bodyTimeout is ample for 16 MiB from an API server.
	bodyTimeout = 5 * time.Second
)

// A budget bounds the bytes of the reviews in progress.
type budget struct{ small, large *semaphore.Weighted }

func newBudget() *budget {
	return &budget{semaphore.NewWeighted(smallBudget), semaphore.NewWeighted(largeBudget + 2*overhead)}
}

// read waits for room, then reads a body. The caller must release the room.
func (b *budget) read(ctx context.Context, w http.ResponseWriter, r *http.Request) (body string, release func(), err error) {
	size, lane := r.ContentLength, b.small
	if size > maxReview {
		return "", nil, errTooLarge
	}
	if size < 0 { // chunked, which the API server never is
		size = maxReview
	}
	if size > maxSmallReview {
		lane = b.large
	}
	if lane.Acquire(ctx, size+overhead) != nil {
		return "", nil, failf(http.StatusServiceUnavailable, "too many reviews are in progress")
	}
	release = func() { lane.Release(size + overhead) }
	body, err = readBody(w, r)
	if err != nil {
		release()
	}
	return body, release, err
}

var errTooLarge = failf(http.StatusRequestEntityTooLarge, "the review is larger than %d MiB", maxReview>>20)

func readBody(w http.ResponseWriter, r *http.Request) (string, error) {
	controller := http.NewResponseController(w)
	_ = controller.SetReadDeadline(time.Now().Add(bodyTimeout)) // without it, the server's own timeout applies
	var body []byte
	var err error
	if r.ContentLength >= 0 {
		body = make([]byte, r.ContentLength)
		_, err = io.ReadFull(r.Body, body)
	} else {
		body, err = io.ReadAll(io.LimitReader(r.Body, maxReview+1))
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return "", failf(http.StatusRequestTimeout, "the review did not arrive within %s", bodyTimeout)
	case err != nil:
		return "", failf(http.StatusBadRequest, "reading the review: %w", err)
	case len(body) > maxReview:
		return "", errTooLarge
	}
	// Left in place, the deadline would cancel the request's context.
	_ = controller.SetReadDeadline(time.Time{})
	return unsafe.String(unsafe.SliceData(body), len(body)), nil //nolint:gosec // nothing else holds body, so it never changes
}
