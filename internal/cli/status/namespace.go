package status

import (
	"context"
	"slices"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/control/target"
)

const namespaceDeleted = "NamespaceDeleted"

// checkNamespace reports whether the installation's namespace is deleted while its webhook
// configurations remain. Every other check would then fail too, and blame something else.
func (in *inspection) checkNamespace(ctx context.Context, c *Check) (deleted bool) {
	var orphans []string
	for _, t := range in.targets {
		isWebhook := t.Kind == target.Mutating || t.Kind == target.Validating
		if isWebhook && slices.ContainsFunc(t.Slots, func(slot target.Slot) bool { return in.isHome(slot.ClientConfig) }) {
			orphans = append(orphans, strings.ToLower(string(t.Kind))+"/"+t.Name)
		}
	}
	if orphans == nil {
		return false
	}
	namespace, err := in.Client.CoreV1().Namespaces().Get(ctx, in.Namespace, metav1.GetOptions{})
	var state string
	switch {
	case apierrors.IsNotFound(err):
		state = "has been deleted"
	case err == nil && namespace.DeletionTimestamp != nil:
		state = "is being deleted"
	default: // not everyone may read namespaces
		return false
	}
	c.failf(namespaceDeleted, "namespace %s %s, with the replicas and policies, but the entries still call it", in.Namespace, state)
	c.notef("to let writes through, run: kubectl delete %s", strings.Join(orphans, " "))
	c.notef("once the namespace is gone, you can install again and apply your policies")
	return true
}

func (in *inspection) isHome(address admissionregistrationv1.WebhookClientConfig) bool {
	return address.Service != nil && address.Service.Namespace == in.Namespace
}
