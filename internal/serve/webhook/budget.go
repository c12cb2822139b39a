package webhook

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sync/semaphore"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/serve/memory"
)

const (
	// maxReview holds two objects of the largest size, with JSON's escaping.
	maxReview = 16 << 20
	// Small and large reviews have separate budgets, so that a few huge or slow
	// ones cannot hold up the everyday Pods.
	maxSmallReview = 256 << 10
	// Rules may build a node for each value of a review. Above fewValues that is charged too.
	fewValues, nodeSize = 2048, 104
	// overhead is charged on top of each body, and so bounds concurrency.
	overhead = 16 << 10
	// bodyTimeout is ample for 16 MiB from an API server.
	bodyTimeout = 5 * time.Second
)

// A budget bounds the bytes of the reviews in progress.
type budget struct {
	small, large, trees *semaphore.Weighted
	mostForOneTree      int64
}

func newBudget(b memory.Budget) *budget {
	return &budget{
		small: semaphore.NewWeighted(int64(b.SmallReviews)), large: semaphore.NewWeighted(int64(b.LargeReviews) + overhead),
		trees: semaphore.NewWeighted(int64(b.Trees)), mostForOneTree: min(int64(b.Trees), jsontree.MaxNodes*nodeSize),
	}
}

var errBusy = failf(http.StatusServiceUnavailable, "too many reviews are in progress")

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
		return "", nil, errBusy
	}
	body, err = readBody(w, r)
	tree := b.sizeOfTree(body)
	if tree > 0 && b.trees.Acquire(ctx, tree) != nil {
		err = errBusy
	}
	if err != nil {
		lane.Release(size + overhead)
		return "", nil, err
	}
	return body, func() {
		lane.Release(size + overhead)
		if tree > 0 {
			b.trees.Release(tree)
		}
	}, nil
}

func (b *budget) sizeOfTree(body string) int64 {
	if strings.Count(body, ",")+strings.Count(body, "[")+strings.Count(body, "{") <= fewValues {
		return 0 // this is quicker to tell
	}
	values := jsontree.CountValues(body)
	if values <= fewValues {
		return 0
	}
	return min(int64(values)*nodeSize, b.mostForOneTree)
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
