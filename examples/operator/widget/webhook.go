package widget

import (
	"cmp"
	"context"
	"errors"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	v1 "graft.sh/graft/examples/operator/api/v1"
)

// SetupWebhooks serves defaulting, validation, conversion and the aggregated API.
func SetupWebhooks(mgr ctrl.Manager) error {
	mgr.GetWebhookServer().Register(statsPath, stats())
	return ctrl.NewWebhookManagedBy(mgr, &v1.Widget{}).WithDefaulter(rules{}).WithValidator(rules{}).Complete()
}

type rules struct{}

func (rules) Default(_ context.Context, widget *v1.Widget) error {
	widget.Spec.Color = cmp.Or(widget.Spec.Color, "grey")
	return nil
}

func (rules) ValidateCreate(_ context.Context, widget *v1.Widget) (admission.Warnings, error) {
	if widget.Spec.Color == "invisible" {
		return nil, errors.New("a Widget must be visible")
	}
	return nil, nil
}

func (r rules) ValidateUpdate(ctx context.Context, _, widget *v1.Widget) (admission.Warnings, error) {
	return r.ValidateCreate(ctx, widget)
}

func (rules) ValidateDelete(context.Context, *v1.Widget) (admission.Warnings, error) { return nil, nil }
