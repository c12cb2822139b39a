package caches

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/engine/lineage"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

const (
	maxControllers, maxSelector, maxUID = 1024, 2 << 10, 36
	// Only the selectors of a ReplicationController and of some custom resources can change.
	selectorLife, suspicionLife = 30 * time.Second, 24 * time.Hour
)

// Controller returns a controller's kind and selector. One of a custom kind counts as absent, unless Graft may read it.
func (c *Cluster) Controller(ctx context.Context, of lineage.Reference, isNeeded bool) (string, error) {
	key := strings.Join([]string{of.Resource.String(), of.Namespace, of.Name, of.UID}, "/")
	if _, isSuspect := c.suspects.Get(of.UID); !isNeeded && !isSuspect {
		return "", nil
	}
	if known, ok := c.selectors.Get(key); ok {
		text, _ := known.(string)
		return text, nil
	}
	return c.flights.Do(ctx, "controller "+key, readTimeout, func(ctx context.Context) (string, error) {
		text, err := c.GetLive(ctx, resource.Selection{Resource: of.Resource, Version: of.Version}, of.Namespace, of.Name)
		if _, builtin := of.Resource.Builtin(); err != nil && (builtin || !apierrors.IsForbidden(err)) {
			return "", err
		}
		if object := jsontree.Literal(cmp.Or(text, "null")); object.At("metadata", "uid").Str() == of.UID {
			text = fmt.Sprintf(`{"kind":%s,"spec":{"selector":%s}}`, object.Get("kind").JSON(), object.At("spec", "selector").JSON())
		} else {
			text = ""
		}
		if len(key)+len(text) <= maxSelector {
			c.selectors.Add(key, text, selectorLife)
		}
		return text, nil
	})
}

// Notice looks in a request for a controller that a label which rules add could upset: one whose selector
// demands that a label is absent, or that is letting go of a Pod.
func (c *Cluster) Notice(w apiserver.Write) {
	suspect := func(uid *jsontree.Node) {
		if len(uid.Str()) <= maxUID {
			c.suspects.Add(strings.Clone(uid.Str()), nil, suspicionLife)
		}
	}
	if w.Resource.Subresource != "" {
		return
	}
	if former := pod.ControllerOf(w.OldObject); w.Operation == apiserver.Update && former != nil && pod.ControllerOf(w.Object) == nil {
		suspect(former.Get("uid"))
	}
	if w.Resource != resource.Pods && slices.ContainsFunc(w.Object.At("spec", "selector", "matchExpressions").Items(), isNegation) {
		suspect(w.Object.At("metadata", "uid"))
	}
}

func isNegation(term *jsontree.Node) bool {
	operator := metav1.LabelSelectorOperator(term.Get("operator").Str())
	return operator == metav1.LabelSelectorOpNotIn || operator == metav1.LabelSelectorOpDoesNotExist
}
