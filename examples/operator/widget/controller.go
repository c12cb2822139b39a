// Package widget is the operator's own logic. Nothing in it knows of Graft.
package widget

import (
	"context"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	v1 "graft.sh/graft/examples/operator/api/v1"
)

const colorField = "spec.color"

// SetupController keeps each Widget's status.
func SetupController(mgr ctrl.Manager) error {
	// An index makes the manager list every Widget as it starts, which may need conversion.
	if err := mgr.GetFieldIndexer().IndexField(context.Background(), &v1.Widget{}, colorField, color); err != nil {
		return err
	}
	// The unit of work is a color within a namespace.
	byColor := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) []ctrl.Request {
		return []ctrl.Request{{NamespacedName: client.ObjectKey{Namespace: object.GetNamespace(), Name: color(object)[0]}}}
	})
	return ctrl.NewControllerManagedBy(mgr).Named("widget").Watches(&v1.Widget{}, byColor).Complete(reconciler{mgr.GetClient()})
}

func color(object client.Object) []string {
	return []string{object.(*v1.Widget).Spec.Color} //nolint:forcetypeassert // only Widgets are indexed and watched
}

type reconciler struct{ client.Client }

func (r reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var alike v1.WidgetList
	if err := r.List(ctx, &alike, client.InNamespace(request.Namespace), client.MatchingFields{colorField: request.Name}); err != nil {
		return ctrl.Result{}, err
	}
	for _, widget := range alike.Items {
		if widget.Status.Alike == len(alike.Items) {
			continue
		}
		widget.Status.Alike = len(alike.Items)
		if err := r.Status().Update(ctx, &widget); client.IgnoreNotFound(err) != nil {
			return ctrl.Result{}, err
		}
	}
	return ctrl.Result{}, nil
}
