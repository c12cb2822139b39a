// Package webhook is the HTTP side of admission: it reads reviews within a
// memory budget, hands them to the chain, and writes the answer.
//
// An answer is one of three. Allow and deny are HTTP 200. Anything that goes
// wrong is a fault, an HTTP error, because only that lets failurePolicy decide.
// Where an entry that fails open would then let too much through, the fault is a denial.
package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/utils/clock"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/serve/memory"
	"graft.sh/graft/internal/serve/policystore"
)

// Policies are the policies in force.
type Policies interface {
	Roster() *policystore.Roster
	// AtLeast returns a roster that is no older than a version.
	AtLeast(ctx context.Context, version string) (*policystore.Roster, error)
	// Refresh reads the policies afresh.
	Refresh(context.Context) error
	Resolution() *policystore.Resolution
	// Unsaved says why they are not saved, or gives nil.
	Unsaved() error
}

// A Cluster answers what policies ask about the world outside a request.
type Cluster interface {
	engine.Cluster
	// GetLive is like Get, but uses no cache.
	GetLive(ctx context.Context, in resource.Selection, namespace, name string) (string, error)
	// Notice is shown each write that is to be mutated or validated.
	Notice(apiserver.Write)
	// Advise returns warnings about policies that are being applied.
	Advise(context.Context, []*policy.Spec) []string
}

// A Gate tells the API server's calls from anyone else's.
type Gate interface {
	Admits(ctx context.Context, path string) bool
	// Covers reports whether the API server may ask the policies about a namespace.
	Covers(ctx context.Context, namespace string) bool
}

// Options configure a Handler.
type Options struct {
	Gate Gate
	// Exposed is called when a caller has had no answer in time. The API server's error then shows the key.
	Exposed  func()
	Policies Policies
	Cluster  Cluster
	// Compiler tries the policies that are being applied.
	Compiler *policystore.Compiler
	Memory   memory.Budget
	// Deadlocks returns warnings about policies that are being applied, and other webhooks.
	Deadlocks func(context.Context, []*policy.Spec) []string
	// Findings returns warnings for the answer to the dry run of graft status. Each starts like [policy.ProbeProblem].
	Findings func(context.Context) []string
	// FindingsOf does so for the adopted Service that a ConfigMap declares.
	FindingsOf func(ctx context.Context, declaration string) []string
	// Home is Graft's namespace.
	Home string
	// Replica names this process in the answer to the dry run of graft status.
	Replica string
	Metrics *Metrics
	Log     logr.Logger
	// LogDecisions logs each rule that does something to a request.
	LogDecisions bool
	// RecordChanges annotates an object with the rules that change it.
	RecordChanges bool
	Clock         clock.PassiveClock
}

// A Handler serves every webhook path.
type Handler struct {
	Options
	budget *budget
	// checks lets one review of policies in at a time, so that the store never queues behind many to compile.
	checks *semaphore.Weighted
	logs   *rate.Limiter
}

// New returns a Handler.
func New(options Options) *Handler {
	return &Handler{Options: options, budget: newBudget(options.Memory), checks: semaphore.NewWeighted(1), logs: rate.NewLimiter(1, 10)}
}

// A statusError is a failure with an HTTP status other than 500.
type statusError struct {
	status int
	error
}

func failf(status int, format string, args ...any) error {
	return statusError{status, fmt.Errorf(format, args...)}
}

var errNoKey = errors.New("only the API server is answered, and this is not the path of an entry in Graft's webhook configurations")

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	start := time.Now()
	if !h.Gate.Admits(r.Context(), r.URL.Path) {
		h.Metrics.refusals.WithLabelValues(noKey).Inc()
		w.Header().Set("Connection", "close") // or net/http would read the body
		writeStatus(w, http.StatusForbidden, errNoKey)
		return
	}
	path, _ := webhookconfig.CutKey(r.URL.Path)
	c := route(path)
	var uid string
	if c.Silence == policy.Critical {
		uid = peekUID(r)
	}
	result, err := h.serve(w, r, &c)
	switch {
	case err != nil && uid != "":
		result = fault
		h.logFault(&c, err, http.StatusOK)
		writeRefusal(w, r, uid, err)
	case err != nil:
		result = h.writeFault(w, &c, err)
	}
	took := time.Since(start)
	if h.Metrics.observe(&c, result, took); r.Context().Err() != nil || took > timeoutOf(r.URL.RawQuery) {
		h.Exposed()
	}
}

func (h *Handler) serve(w http.ResponseWriter, r *http.Request, c *call) (_ outcome, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = admit.Panic{Value: fmt.Sprint(cause), Stack: string(debug.Stack())}
		}
	}()
	mediaType, _, _ := strings.Cut(r.Header.Get("Content-Type"), ";")
	switch {
	case c.webhook == "":
		return "", failf(http.StatusNotFound, "no webhook is served at this path")
	case r.Method != http.MethodPost:
		w.Header().Set("Allow", http.MethodPost)
		return "", failf(http.StatusMethodNotAllowed, "a review must be POSTed")
	case !strings.EqualFold(strings.TrimSpace(mediaType), "application/json"):
		return "", failf(http.StatusUnsupportedMediaType, "a review must have Content-Type application/json")
	}
	left := admit.Patience(timeoutOf(r.URL.RawQuery))
	if c.Silence == policy.Critical { // an answer that comes too late lets the Pod through
		left = left * 4 / 5
	}
	ctx, cancel := context.WithTimeout(r.Context(), left)
	defer cancel()
	account := &account{budget: h.budget}
	defer account.release()
	body, err := account.read(ctx, w, r)
	if err != nil {
		return "", err
	}
	request, err := engine.ParseReview(body)
	if err != nil {
		return "", statusError{http.StatusBadRequest, err}
	}
	request.Now, request.Charge = h.Clock.Now(), account.charge
	answer, err := c.decide(h, apirequest.WithNamespace(ctx, request.Namespace), c, request)
	if err != nil {
		return "", err
	}
	answer.UID = request.Fields.Get("uid").JSON()
	writeJSON(w, http.StatusOK, answer.AppendReview(nil))
	request.Subject().Recycle() // its tree is the largest part of a review's garbage
	return outcomeOf(answer.IsFault, answer.Denial != "", answer.Patch != nil), nil
}

// timeoutOf returns how long the caller waits.
func timeoutOf(query string) time.Duration {
	const usual, longest = 10 * time.Second, 30 * time.Second
	_, value, _ := strings.Cut(query, "timeout=")
	value, _, _ = strings.Cut(value, "&")
	timeout, err := time.ParseDuration(value)
	if err != nil || timeout <= 0 {
		timeout = usual
	}
	return min(timeout, longest)
}

func (h *Handler) writeFault(w http.ResponseWriter, c *call, err error) outcome {
	status, result := http.StatusInternalServerError, fault
	if known, ok := errors.AsType[statusError](err); ok {
		status = known.status
		if status < http.StatusInternalServerError {
			result = badRequest
		}
	}
	h.logFault(c, err, status)
	writeStatus(w, status, err)
	return result
}

// writeStatus answers with a Status, whose message the API server passes on.
func writeStatus(w http.ResponseWriter, status int, err error) {
	body, _ := json.Marshal(metav1.Status{ // strings always marshal
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
		Status:   metav1.StatusFailure, Code: int32(status), Message: fmt.Sprintf("%.1000s", err), //nolint:gosec // it has three digits
	})
	writeJSON(w, status, body)
}

// logFault leaves out the message. That can quote the object, so it goes only to the requester.
func (h *Handler) logFault(c *call, err error, status int) {
	var name string
	if at := slices.IndexFunc(c.reports, func(r *admit.Report) bool { return errors.Is(r.Fault, err) }); at >= 0 {
		name = c.reports[at].Policy.Name
	}
	if bug, ok := errors.AsType[admit.Panic](err); ok {
		h.Log.Error(errors.New(bug.Value), "Panic while answering", "stack", bug.Stack)
	}
	if h.logs.Allow() {
		h.Log.Info("Review failed", "webhook", c.webhook, "policy", name, "rule", engine.FailedRule(err), "status", status)
	}
}

var jsonContentType = []string{"application/json"}

func writeJSON(w http.ResponseWriter, status int, body []byte) {
	header := w.Header()
	header["Content-Type"], header["Content-Length"] = jsonContentType, []string{strconv.Itoa(len(body))}
	w.WriteHeader(status)
	_, _ = w.Write(body) // if the caller has gone, there is nobody to tell
}
