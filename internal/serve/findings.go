package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/trust"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/serve/caches"
	"graft.sh/graft/internal/serve/copies"
)

// findings returns what graft status can learn only from a replica.
func (r *replica) findings(ctx context.Context, cluster *caches.Cluster, specs []*policy.Spec, report copies.Report) (all []string) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	lacks, err := r.rights.Check(ctx)
	for _, lack := range lacks {
		all = append(all, policy.ProbeForbidden+lack)
	}
	for _, lack := range cluster.Forbidden(ctx, specs) {
		all = append(all, policy.ProbeProblem+lack)
	}
	if err := cmp.Or(err, ctx.Err()); err != nil {
		all = append(all, fmt.Sprintf("%sthe replica cannot ask the API server what it may do: %v", policy.ProbePending, err))
	}
	if report.Pending {
		all = append(all, policy.ProbePending+"some copies are yet to be written or removed")
	}
	for _, problem := range report.Problems {
		// The rules work without the copies, and a namespace's owner could cause most of these.
		if message := problem.Policy + ": " + problem.Message; problem.Reason == copies.NoPermission {
			all = append(all, policy.ProbeProblem+message)
		} else {
			all = append(all, policy.ProbeNote+"warning: "+message)
		}
	}
	return all
}

// findingsOf says what the Pods of an adopted Service really serve.
func (r *replica) findingsOf(ctx context.Context, declaration string) (all []string) {
	standing := r.adopted.Survey(ctx, declaration)
	switch err := standing.Failure; {
	case errors.Is(err, loop.ErrNotYet):
		return []string{policy.ProbePending + err.Error()}
	case err != nil:
		all = append(all, policy.ProbeProblem+err.Error())
	case standing.Waiting != "":
		all = append(all, policy.ProbePending+standing.Waiting)
	}
	describe := func(fingerprint string, end time.Time) string {
		return fmt.Sprintf("leaf %s, which expires in %s", trust.Short(fingerprint), duration.HumanDuration(end.Sub(r.Clock.Now())))
	}
	var current, unknown int
	var lagging []string
	for _, pod := range standing.Pods {
		switch {
		case pod.Leaf == nil:
			unknown++
		case pod.IsStuck:
			lagging = append(lagging, policy.ProbeStuck+pod.Name+" "+describe(trust.Fingerprint(pod.Leaf), pod.Leaf.NotAfter))
		case pod.IsBehind:
			lagging = append(lagging, policy.ProbePending+"Pod "+pod.Name+" has yet to load the new leaf")
		default:
			current++
		}
	}
	if leaf := standing.Leaf; leaf != nil {
		all = append(all, fmt.Sprintf("%s%d of %d Pods serve %s", policy.ProbeNote, current,
			len(standing.Pods), describe(leaf.Fingerprint, leaf.NotAfter)))
	}
	if unknown > 0 {
		all = append(all, fmt.Sprintf("%snot checked: %d gave no certificate for the Service; a NetworkPolicy may keep Graft out",
			policy.ProbeNote, unknown))
	}
	for _, note := range standing.Notes {
		all = append(all, policy.ProbeNote+"warning: "+note)
	}
	return append(all, lagging...)
}
