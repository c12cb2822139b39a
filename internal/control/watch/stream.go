package watch

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"graft.sh/graft/internal/control/list"
)

// Streamed returns an API whose lists never hold a whole page. Request makes the request for a list.
func Streamed[T any, P interface {
	*T
	metav1.Object
}](request func() *rest.Request, events func(context.Context, metav1.ListOptions) (apiwatch.Interface, error)) API {
	page := func(ctx context.Context, options metav1.ListOptions, visit func(metav1.Object)) (metav1.ListMeta, error) {
		return list.Each(ctx, request(), list.Whole, options, func(object *T) error {
			visit(P(object))
			return nil
		})
	}
	return API{List: page, Watch: events}
}
