package webhook

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"
	"unsafe"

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
	fewValues, nodeSize = 2048, jsontree.NodeSize
	// overhead is charged on top of each body, and so bounds concurrency.
	overhead = 16 << 10
	// headSize is enough to find the namespace, which the API server puts before the object.
	headSize = 1 << 10
	// bodyTimeout is ample for 16 MiB from an API server.
	bodyTimeout = 5 * time.Second
)

// A budget bounds the bytes of the reviews in progress.
type budget struct {
	small, large, trees *lane
	// overdraft is for one review that holds part of trees, and needs more than is free.
	// If it waited for that, two could wait for each other.
	overdraft *lane
}

func newBudget(b memory.Budget) *budget {
	return &budget{newLane(b.SmallReviews), newLane(b.LargeReviews + overhead), newLane(b.Trees), newLane(1)}
}

var errBusy = failf(http.StatusServiceUnavailable, "too many reviews are in progress")

// An account is what one review holds of the budget.
type account struct {
	*budget
	namespace string
	lane      *lane
	body      int

	mu sync.Mutex // policies that call out run side by side
	// values is how many rules may read, and tree the bytes that are held for them.
	values, tree int
	overdrawn    bool
}

// read waits for room, then reads a body. The caller must release the account, even after an error.
func (a *account) read(ctx context.Context, w http.ResponseWriter, r *http.Request) (string, error) {
	size, lane := int(r.ContentLength), a.small
	if size > maxReview {
		return "", errTooLarge
	}
	if size < 0 { // chunked, which the API server never is
		size = maxReview
	}
	if size > maxSmallReview {
		lane = a.large
	}
	head, err := readBody(w, r, "", min(size, headSize))
	if err != nil {
		return "", err
	}
	_, name, _ := strings.Cut(head, `"namespace":"`)
	a.namespace, _, _ = strings.Cut(name, `"`)
	if !lane.acquire(ctx, a.namespace, size+overhead) {
		return "", errBusy
	}
	a.lane, a.body = lane, size+overhead
	body, err := readBody(w, r, head, size)
	if err != nil {
		return "", err
	}
	values := strings.Count(body, ",") + strings.Count(body, "[") + strings.Count(body, "{")
	if values > fewValues { // this is slower to tell
		values = jsontree.CountValues(body)
	}
	return body, a.charge(ctx, values)
}

// charge makes room for more values.
func (a *account) charge(ctx context.Context, values int) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch needed := min((a.values+values)*nodeSize, a.trees.size); {
	case needed <= a.tree+fewValues*nodeSize || a.overdrawn:
	case a.trees.tryAcquire(a.namespace, needed-a.tree), a.tree == 0 && a.trees.acquire(ctx, a.namespace, needed):
		a.tree = needed
	case a.tree > 0 && a.overdraft.acquire(ctx, a.namespace, 1):
		a.overdrawn = true
	default:
		return errBusy
	}
	a.values += values
	return nil
}

func (a *account) release() {
	if a.lane != nil {
		a.lane.release(a.namespace, a.body)
	}
	if a.tree > 0 {
		a.trees.release(a.namespace, a.tree)
	}
	if a.overdrawn {
		a.overdraft.release(a.namespace, 1)
	}
}

var errTooLarge = failf(http.StatusRequestEntityTooLarge, "the review is larger than %d MiB", maxReview>>20)

// readBody reads on from what has been read so far, up to a size or the end of a body that is chunked.
func readBody(w http.ResponseWriter, r *http.Request, soFar string, size int) (string, error) {
	controller := http.NewResponseController(w)
	_ = controller.SetReadDeadline(time.Now().Add(bodyTimeout)) // without it, the server's own timeout applies
	body := make([]byte, size)
	read, err := io.ReadFull(r.Body, body[copy(body, soFar):])
	switch isShort := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return "", failf(http.StatusRequestTimeout, "the review did not arrive within %s", bodyTimeout)
	case r.ContentLength < 0 && isShort:
	case err != nil:
		return "", failf(http.StatusBadRequest, "reading the review: %w", err)
	case r.ContentLength < 0 && size == maxReview:
		return "", errTooLarge
	}
	// Left in place, the deadline would cancel the request's context.
	_ = controller.SetReadDeadline(time.Time{})
	return unsafe.String(unsafe.SliceData(body), len(soFar)+read), nil //nolint:gosec // nothing else holds body, so it never changes
}
