package webhook

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/serve/policystore"
)

// checkPolicies refuses a ConfigMap with a broken policy in it, or one that there is no room for.
func (h *Handler) checkPolicies(ctx context.Context, _ *call, request *engine.Request) (admit.Answer, error) {
	if request.Namespace != h.Home {
		if request.Object.At("metadata", "labels", policy.Label).Str() != "true" {
			return admit.Answer{}, nil
		}
		const misplaced = "this ConfigMap does nothing for the Graft in namespace %q, which reads policies only from there"
		return admit.Answer{Warnings: []string{fmt.Sprintf(misplaced, h.Home)}}, nil
	}
	files, err := policyFiles(request.Object)
	if err != nil {
		return admit.Answer{}, err
	}
	before, err := policyFiles(request.OldObject)
	if err != nil || len(files) == 0 {
		return admit.Answer{}, err
	}
	if h.checks.Acquire(ctx, 1) != nil {
		return admit.Answer{}, errBusy
	}
	defer h.checks.Release(1)

	now := h.Policies.Resolution()
	c := policyCheck{now: now, trial: h.Compiler.Try(now, files)}
	unchanged := sets.New(before...)
	for i := 0; i < len(files) && len(c.refusals) < maxRefusals && !c.trial.Hopeless(); i++ {
		err := h.Compiler.Each(ctx, files[i], func(v policystore.Version) error { return c.add(ctx, v, unchanged.Has(files[i])) })
		switch {
		case ctx.Err() != nil:
			return admit.Answer{}, fmt.Errorf("checking %s: %w", files[i], ctx.Err())
		case err == nil || c.trial.Hopeless():
		case unchanged.Has(files[i]):
			// A file that was broken already must not block the repair of another in the
			// same ConfigMap, or the removal of a finalizer.
			c.warnings = append(c.warnings, err.Error())
		default:
			c.refusals = append(c.refusals, err.Error())
		}
	}
	if err := c.trial.Err(); err != nil && !slices.Equal(files, before) {
		c.refusals = append(c.refusals, err.Error())
	}
	if c.refusals == nil {
		// A slow search for deadlocks must not cost the other warnings.
		patience, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		c.warnings = slices.Concat(h.Deadlocks(patience, c.specs), c.warnings, h.Cluster.Advise(ctx, c.specs))
	}
	return admit.Answer{Denial: strings.Join(c.refusals, "; "), Warnings: c.warnings}, nil
}

// maxRefusals is more than one message has room for.
const maxRefusals = 50

// A policyCheck collects what there is to say about the policies of one ConfigMap. It keeps no rules.
type policyCheck struct {
	now                *policystore.Resolution
	trial              *policystore.Trial
	specs              []*policy.Spec
	warnings, refusals []string
}

func (c *policyCheck) add(ctx context.Context, v policystore.Version, isUnchanged bool) error {
	if err := c.trial.Add(v); err != nil {
		return err
	}
	p := v.Policy
	c.specs = append(c.specs, new(p.Spec))
	if isUnchanged {
		c.warnings = append(c.warnings, p.Defects...)
	} else {
		c.refusals = append(c.refusals, p.Defects...)
	}
	c.warnings = append(c.warnings, p.Warnings...)
	c.warnings = append(c.warnings, admit.TryBare(ctx, p)...)
	if holder, taken := c.now.Saved[p.Name]; taken && holder.ConfigMap != v.ConfigMap {
		c.warnings = append(c.warnings, policystore.WaitingMessage(v.File, p.Name, holder))
	}
	return nil
}

func policyFiles(object *jsontree.Node) ([]policystore.File, error) {
	if object.At("metadata", "labels", policy.Label).Str() != "true" {
		return nil, nil
	}
	var configMap corev1.ConfigMap
	if err := json.Unmarshal(object.AppendJSON(nil), &configMap); err != nil {
		return nil, failf(http.StatusBadRequest, "the object is not a ConfigMap: %w", err)
	}
	return policystore.Files(&configMap), nil
}
