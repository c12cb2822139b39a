package webhook

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

// runChain answers a call of the policies.
func (h *Handler) runChain(ctx context.Context, c *call, request *engine.Request) (admit.Answer, error) {
	if !h.Gate.Covers(ctx, request.Namespace) {
		h.Metrics.refusals.WithLabelValues(excludedNamespace).Inc()
		return admit.Answer{}, failf(http.StatusForbidden, "no entry takes the namespace %.63q", request.Namespace)
	}
	chain, err := h.chainFor(ctx, c, request)
	if err != nil {
		return admit.Answer{}, err
	}
	h.Cluster.Notice(request.Write)
	var result admit.Result
	phase := admit.Phase(c.Phase)
	if phase == admit.Mutating {
		chain.Records = h.RecordChanges
		result = chain.Mutate(ctx, request)
	} else if result = chain.Validate(ctx, request); !result.Allows() {
		result = h.judgeAcrossVersions(ctx, chain, request, result)
	}
	c.reports = result.Reports
	h.record(c, request)
	answer := result.Answer(phase, request)
	isHTTPError := answer.IsFault && c.Silence == policy.Refuses
	for _, report := range result.Faults() {
		if !isHTTPError || !errors.Is(report.Fault, result.Fault) {
			h.logFault(c, report.Fault, http.StatusOK)
		}
	}
	if isHTTPError {
		return answer, result.Fault
	}
	return answer, nil
}

func (h *Handler) chainFor(ctx context.Context, c *call, request *engine.Request) (admit.Chain, error) {
	if c.only != "" {
		return h.chainOfOne(ctx, c, request.Resource)
	}
	roster, err := h.Policies.AtLeast(ctx, c.Version)
	if err != nil {
		return admit.Chain{}, statusError{http.StatusServiceUnavailable, err}
	}
	return admit.Chain{Set: roster.Set, Cluster: h.Cluster}, h.catchUpOnNamespace(ctx, request, roster.Proven(c.Entry))
}

// chainOfOne reads afresh if the policy that it knows is not one that the call could be meant for.
func (h *Handler) chainOfOne(ctx context.Context, c *call, of resource.Name) (admit.Chain, error) {
	find := func() (chain admit.Chain, fits bool) {
		roster := h.Policies.Roster()
		chain = admit.Chain{Set: roster.Set, Cluster: h.Cluster, Only: roster.Find(c.only)}
		if gone := roster.Deleted[c.only]; gone != nil {
			chain.Set, chain.Only = admit.NewSet(gone), gone
		}
		if chain.Only == nil {
			return chain, false
		}
		_, matches := chain.Only.Rules[of]
		return chain, matches && ((c.Phase == string(admit.Mutating) && chain.Only.Mutates) ||
			(c.Phase == string(admit.Validating) && chain.Only.Validates))
	}
	chain, fits := find()
	if !fits {
		if err := h.Policies.Refresh(ctx); err != nil {
			return chain, statusError{http.StatusServiceUnavailable, err}
		}
		chain, _ = find()
	}
	if chain.Only == nil {
		return chain, failf(http.StatusNotFound, "no policy named %.63q is in force", c.only)
	}
	return chain, nil
}

// catchUpOnNamespace reads the namespace live if the cache denies what the API server has seen of its labels.
func (h *Handler) catchUpOnNamespace(ctx context.Context, request *engine.Request, proven labels.Selector) error {
	if proven == nil || request.Namespace == "" || resource.Parent(request.Resource) == resource.Namespaces {
		return nil
	}
	// If it cannot be read, the policies that need it will say so.
	if cached, err := request.NamespaceObject(ctx, h.Cluster); err != nil || proven.Matches(pod.Labels(cached)) {
		return nil //nolint:nilerr // see above
	}
	text, err := h.Cluster.GetLive(ctx, resource.Selection{Resource: resource.Namespaces}, "", request.Namespace)
	if err != nil {
		return failf(http.StatusServiceUnavailable, "reading namespace %q: %w", request.Namespace, err)
	}
	if text != "" {
		request.SetNamespaceObject(jsontree.Literal(text))
	}
	return nil
}

// judgeAcrossVersions is for a write that a chain has refused. A write is mutated and validated in two calls, and the
// policies can change between them, or differ between the replicas that get them. A requirement could then meet an object
// that its own set never had the chance to mend. So a set that may have mutated it may also allow it.
func (h *Handler) judgeAcrossVersions(ctx context.Context, chain admit.Chain, request *engine.Request, refused admit.Result) admit.Result {
	if !wouldMend(ctx, chain, request) {
		return refused
	}
	// Half of the request's time is kept for the answer.
	deadline, _ := ctx.Deadline()
	patience, cancel := context.WithTimeout(ctx, time.Until(deadline)/2)
	defer cancel()
	_ = h.Policies.Refresh(patience) // failing that, the known versions decide

	for set := range h.Policies.Roster().Judges(h.Clock.Now()) {
		other := admit.Chain{Set: set, Cluster: h.Cluster}
		if chain.Only != nil {
			if other.Only = set.Find(chain.Only.Name); other.Only == nil {
				return admit.Result{}
			}
		}
		if set == chain.Set || ctx.Err() != nil {
			continue
		}
		if result := other.Validate(ctx, request); result.Allows() {
			return result
		}
	}
	return refused
}

// wouldMend reports whether a chain's own mutations would make it allow the object.
func wouldMend(ctx context.Context, chain admit.Chain, request *engine.Request) bool {
	if request.Object == nil || !slices.ContainsFunc(chain.Policies(), func(p *engine.Policy) bool { return p.Mutates }) {
		return false
	}
	request = request.With(request.Object.Clone())
	if chain.Mutate(ctx, request).Patch == nil {
		return false
	}
	result := chain.Validate(ctx, request)
	return result.Allows()
}
