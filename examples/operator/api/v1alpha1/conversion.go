package v1alpha1

import (
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/conversion"

	v1 "graft.sh/graft/examples/operator/api/v1"
)

// ConvertTo fills in a v1 Widget.
func (w *Widget) ConvertTo(hub conversion.Hub) error {
	to, ok := hub.(*v1.Widget)
	if !ok {
		return fmt.Errorf("cannot convert to %T", hub)
	}
	to.ObjectMeta, to.Spec.Color, to.Status = w.ObjectMeta, w.Spec.Paint, w.Status
	return nil
}

// ConvertFrom reads a v1 Widget.
func (w *Widget) ConvertFrom(hub conversion.Hub) error {
	from, ok := hub.(*v1.Widget)
	if !ok {
		return fmt.Errorf("cannot convert from %T", hub)
	}
	w.ObjectMeta, w.Spec.Paint, w.Status = from.ObjectMeta, from.Spec.Color, from.Status
	return nil
}
