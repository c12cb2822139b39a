package webhook

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/simulate"
	"graft.sh/graft/pkg/mutate"
)

// Node-critical Pods come through one entry in each configuration, which fails open. Package registration
// says why. So here a replica does the API server's part: it picks the policies, and refuses on a fault.

func (h *Handler) mutateNodeCritical(ctx context.Context, c *call, request *mutate.Request) (mutate.Decision, error) {
	return h.runGatingPolicies(ctx, c, request, policy.MutatePath, simulate.Mutate), nil
}

func (h *Handler) validateNodeCritical(ctx context.Context, c *call, request *mutate.Request) (mutate.Decision, error) {
	return h.runGatingPolicies(ctx, c, request, policy.ValidatePath, simulate.Validate), nil
}

type phase func(context.Context, []*mutate.Policy, mutate.Cluster, simulate.Admission) simulate.Result

func (h *Handler) runGatingPolicies(ctx context.Context, c *call, request *mutate.Request, path string, run phase) mutate.Decision {
	deadline, _ := ctx.Deadline()
	// No path names the policy here, so nothing else would show that this replica has yet to see one.
	patience, stop := context.WithTimeout(ctx, time.Until(deadline)/4)
	defer stop()
	_ = h.Policies.Refresh(patience) // failing that, the known policies decide

	gating := slices.DeleteFunc(h.Policies.Resolution().Policies(), func(p *mutate.Policy) bool { return !policy.GatesPods(&p.Spec) })
	admission := simulate.Admission{Resource: request.Resource, Namespace: request.Namespace, Object: request.Object.JSON()}
	admission.Ask = func(ctx context.Context, p *mutate.Policy, object string) (mutate.Decision, error) {
		return h.forward(ctx, path+p.Name, c.body, object)
	}
	result := run(ctx, gating, h.Cluster, admission)

	decision := mutate.Decision{Denial: strings.Join(result.Refusals, "; "), Warnings: result.Warnings}
	if decision.Denial == "" && result.Object != admission.Object {
		pod := jsontree.Literal(result.Object)
		decision.Rules = result.ChangedBy
		decision.Patch = fmt.Appendf(nil, `[{"op":"add","path":"/metadata","value":%s},{"op":"add","path":"/spec","value":%s}]`,
			pod.Get("metadata").JSON(), pod.Get("spec").JSON())
	}
	return decision
}

// forward answers a review as the policy's own entry would have, with the object as it is by now.
func (h *Handler) forward(ctx context.Context, path, body, object string) (mutate.Decision, error) {
	review, err := jsontree.Parse(body)
	if err != nil {
		return mutate.Decision{}, err
	}
	review.Get("request").Set("object", jsontree.Literal(object))
	_, decision, err := h.answerAs(ctx, path, review.JSON())
	return decision, err
}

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
	_, _ = io.CopyN(io.Discard, r.Body, maxReview)       // a caller that cannot finish sending may not read the answer
	body, _ := json.Marshal(admissionv1.AdmissionReview{ // strings always marshal
		TypeMeta: metav1.TypeMeta{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"},
		Response: &admissionv1.AdmissionResponse{
			UID: types.UID(uid), Result: &metav1.Status{Code: http.StatusInternalServerError, Message: fmt.Sprintf("%.1000s", cause)},
		},
	})
	writeJSON(w, http.StatusOK, body)
}
