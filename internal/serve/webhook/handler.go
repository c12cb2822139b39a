// Package webhook is the HTTP side of admission: it reads reviews within a
// memory budget, hands them to the engine, and writes the answer.
//
// An answer is one of three. Allow and deny are HTTP 200. Anything that goes
// wrong is a fault, an HTTP error, because only that lets failurePolicy decide.
// The one exception is in critical.go.
package webhook

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/serve/copies"
	"graft.sh/graft/internal/serve/handover"
	"graft.sh/graft/internal/serve/memory"
	"graft.sh/graft/internal/serve/policystore"
	"graft.sh/graft/pkg/mutate"
)

// Policies are the policies in force.
type Policies interface {
	Roster() *handover.Roster
	// Refresh reads the policies afresh.
	Refresh(context.Context) error
	Resolution() *policystore.Resolution
	// Unsaved says why they are not saved, or gives nil.
	Unsaved() error
}

// A Cluster answers what policies ask about the world outside a request.
type Cluster interface {
	mutate.Lister
	// For returns the Cluster that serves one policy best.
	For(*policy.Spec) mutate.Cluster
	// Advise returns warnings about policies that are being applied.
	Advise(context.Context, []*policy.Spec) []string
}

// Options configure a Handler.
type Options struct {
	Policies Policies
	Cluster  Cluster
	// Compiler tries the policies that are being applied.
	Compiler *policystore.Compiler
	Memory   memory.Budget
	// Deadlocks returns warnings about policies that are being applied, and other webhooks.
	Deadlocks func(context.Context, []*policy.Spec) []string
	// Copies is for the answer to the dry run of graft status.
	Copies func() copies.Report
	// Replica names this process in the answer to the dry run of graft status.
	Replica string
	Metrics *Metrics
	Log     logr.Logger
	// LogDecisions logs each rule that does something to a request.
	LogDecisions bool
	Clock        clock.PassiveClock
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

// A call is one request being served.
type call struct {
	// webhook is mutate, validate and so on. It is empty for an unknown path.
	webhook string
	// name is the policy that the path names; known is set once it is found.
	name  string
	known bool
	body  string
	// refusesOnFault is set if the entry fails open only for the time that no replica answers.
	refusesOnFault bool
	// shared is set if the call is for several policies.
	shared policy.Shared
	// decide answers the review.
	decide func(*Handler, context.Context, *call, *mutate.Request) (mutate.Decision, error)
}

// isDelegated reports whether the policies that share the call have been asked. Each then counts and logs for itself.
func (c *call) isDelegated() bool { return c.shared.Policies != nil && c.body != "" }

func route(path string) call {
	if name, ok := strings.CutPrefix(path, policy.MutatePath); ok {
		return call{webhook: "mutate", name: name, decide: (*Handler).mutate}
	}
	if name, ok := strings.CutPrefix(path, policy.ValidatePath); ok {
		return call{webhook: "validate", name: name, decide: (*Handler).validate}
	}
	if name, ok := strings.CutPrefix(path, policy.WorkloadsPath); ok {
		return call{webhook: "workloads", name: name, decide: (*Handler).warnOfPods}
	}
	if shared, ok := policy.ParseShared(path); ok {
		return call{webhook: route(shared.Webhook).webhook, shared: shared, decide: (*Handler).decideShared}
	}
	switch path {
	case policy.CheckPath:
		return call{webhook: "check-policy", decide: (*Handler).checkPolicies}
	case policy.ProbePath:
		return call{webhook: "probe", decide: (*Handler).answerDryRun}
	case policy.NodeCriticalMutatePath:
		return call{webhook: "node-critical", decide: (*Handler).mutateNodeCritical, refusesOnFault: true}
	case policy.NodeCriticalValidatePath:
		return call{webhook: "node-critical", decide: (*Handler).validateNodeCritical, refusesOnFault: true}
	default:
		return call{}
	}
}

// A statusError is a failure with an HTTP status other than 500.
type statusError struct {
	status int
	error
}

func failf(status int, format string, args ...any) error {
	return statusError{status, fmt.Errorf(format, args...)}
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	start, c := time.Now(), route(r.URL.Path)
	var uid string
	if c.refusesOnFault {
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
	if !c.isDelegated() {
		h.Metrics.observe(&c, result, time.Since(start))
	}
}

// recoverInto turns a panic into an error. It must be deferred.
func (h *Handler) recoverInto(err *error) {
	if cause := recover(); cause != nil {
		h.Log.Error(fmt.Errorf("%v", cause), "Panic while answering", "stack", string(debug.Stack()))
		*err = errors.New("an internal error in Graft; its log has the details")
	}
}

func (h *Handler) serve(w http.ResponseWriter, r *http.Request, c *call) (_ outcome, err error) {
	defer h.recoverInto(&err)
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
	left := timeLeft(r.URL.RawQuery)
	if c.refusesOnFault { // an answer that comes too late lets the Pod through
		left = left * 4 / 5
	}
	ctx, cancel := context.WithTimeout(r.Context(), left)
	defer cancel()
	body, release, err := h.budget.read(ctx, w, r)
	if err != nil {
		return "", err
	}
	defer release()
	request, decision, err := h.answer(ctx, c, body)
	if err != nil {
		return "", err
	}
	writeJSON(w, http.StatusOK, decision.AppendReview(make([]byte, 0, 384+len(decision.Patch)*4/3), request))
	recycle(request)
	return outcomeOf(&decision), nil
}

// recycle ends the use of a request, which may be nil. Its tree is the largest part of a review's garbage.
func recycle(request *mutate.Request) {
	if request != nil {
		jsontree.Recycle(cmp.Or(request.Object, request.OldObject))
	}
}

func (h *Handler) answer(ctx context.Context, c *call, body string) (request *mutate.Request, decision mutate.Decision, err error) {
	defer h.recoverInto(&err)
	if request, err = mutate.ParseReview(body); err != nil {
		return nil, decision, statusError{http.StatusBadRequest, err}
	}
	c.body, request.Now = body, h.Clock.Now()
	decision, err = c.decide(h, ctx, c, request)
	if !c.isDelegated() {
		h.record(c, request, &decision, err)
	}
	return request, decision, err
}

// answerAs answers, counts and logs a review as if it had been sent to one policy's own path.
func (h *Handler) answerAs(ctx context.Context, path, body string) (*mutate.Request, mutate.Decision, error) {
	start, c := time.Now(), route(path)
	request, decision, err := h.answer(ctx, &c, body)
	result := outcomeOf(&decision)
	if err != nil {
		result = fault
		h.logFault(&c, err, http.StatusOK)
	}
	h.Metrics.observe(&c, result, time.Since(start))
	return request, decision, err
}

// timeLeft returns how long a request may take.
func timeLeft(query string) time.Duration {
	const usual, longest = 10 * time.Second, 30 * time.Second
	_, value, _ := strings.Cut(query, "timeout=")
	value, _, _ = strings.Cut(value, "&")
	timeout, err := time.ParseDuration(value)
	if err != nil || timeout <= 0 {
		timeout = usual
	}
	return beforeTimeout(min(timeout, longest))
}

// beforeTimeout leaves a margin. The API server rounds its own time up, and a fault that names the cause is
// worth more than its timeout.
func beforeTimeout(timeout time.Duration) time.Duration {
	const margin = 500 * time.Millisecond
	return max(timeout-margin, timeout/2)
}

// writeFault answers with a Status, whose message the API server passes on.
func (h *Handler) writeFault(w http.ResponseWriter, c *call, err error) outcome {
	status, result := http.StatusInternalServerError, fault
	if known, ok := errors.AsType[statusError](err); ok {
		status = known.status
		if status < http.StatusInternalServerError {
			result = badRequest
		}
	}
	if !c.isDelegated() {
		h.logFault(c, err, status)
	}
	body, _ := json.Marshal(metav1.Status{ // strings always marshal
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
		Status:   metav1.StatusFailure, Code: int32(status), Message: fmt.Sprintf("%.1000s", err),
	})
	writeJSON(w, status, body)
	return result
}

// logFault leaves out the message. That can quote the object, so it goes only to the requester.
func (h *Handler) logFault(c *call, err error, status int) {
	if h.logs.Allow() {
		h.Log.Info("Review failed", "webhook", c.webhook, "policy", c.policyLabel(), "rule", mutate.FailedRule(err), "status", status)
	}
}

var jsonContentType = []string{"application/json"}

func writeJSON(w http.ResponseWriter, status int, body []byte) {
	header := w.Header()
	header["Content-Type"], header["Content-Length"] = jsonContentType, []string{strconv.Itoa(len(body))}
	w.WriteHeader(status)
	_, _ = w.Write(body) //nolint:gosec // it is JSON, and typed so; if the caller has gone, there is nobody to tell
}
