package status

import (
	"cmp"
	"context"
	"strings"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/serve/adopted"
)

// checkAdopted has a replica ask the Pods of each adopted Service, which only it can reach.
func (in *inspection) checkAdopted(ctx context.Context, c *Check, declared []adopted.Item) {
	answers := make([]dryRunResult, len(declared))
	var asking errgroup.Group
	asking.SetLimit(8)
	for i, item := range declared {
		asking.Go(func() error {
			answers[i] = in.sendDryRun(ctx, item.ConfigMap.Name)
			return nil
		})
	}
	_ = asking.Wait() // none of them fails
	for i, item := range declared {
		answer := answers[i]
		switch {
		case item.Err != nil:
			c.failf("DeclarationBroken", "%v", item.Err)
			continue
		case answer.answeredBy == "":
			c.failf("Pending", "%s: no replica answered the dry run", item)
		case answer.pending != "" && answer.problems == nil && answer.stuck == nil:
			c.failf("Pending", "%s: %s", item, answer.pending)
		}
		for _, problem := range answer.problems {
			c.failf("NotKept", "%s: %s", item, problem)
		}
		for _, note := range answer.notes {
			c.notef("%s: %s", item, note)
		}
		for _, stuck := range answer.stuck {
			pod, leaf, _ := strings.Cut(stuck, " ")
			c.failf("NotReloaded", "%s: Pod %s does not reload, and still serves %s; run: kubectl -n %s %s",
				item, pod, leaf, item.Namespace, cmp.Or(in.restartOf(ctx, item.Namespace, pod), "delete pod "+pod))
		}
	}
}

// restartOf returns the arguments of kubectl that restart a Pod's workload, or "".
func (in *inspection) restartOf(ctx context.Context, namespace, name string) string {
	pod, err := in.Client.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return ""
	}
	switch owner := cmp.Or(metav1.GetControllerOf(pod), &metav1.OwnerReference{}); {
	case owner.Kind == "ReplicaSet" && pod.Labels["pod-template-hash"] != "":
		return "rollout restart deployment/" + strings.TrimSuffix(owner.Name, "-"+pod.Labels["pod-template-hash"])
	case owner.Kind == "DaemonSet" || owner.Kind == "StatefulSet":
		return "rollout restart " + strings.ToLower(owner.Kind) + "/" + owner.Name
	default:
		return ""
	}
}
