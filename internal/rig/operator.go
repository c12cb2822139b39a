package rig

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"graft.sh/graft/internal/control/target"
	"graft.sh/graft/internal/trust"
)

// WidgetTargets are what holds the caBundle of examples/operator.
func WidgetTargets() []target.Ref {
	return []target.Ref{
		{Kind: target.Mutating, Name: "widget-mutating"}, {Kind: target.Validating, Name: "widget-validating"},
		{Kind: target.CRD, Name: "widgets.widgets.example"}, {Kind: target.APIService, Name: "v1.stats.widgets.example"},
	}
}

// SetWidgetBundle gives every target of the operator a bundle, as another tool would.
func (c *Cluster) SetWidgetBundle(t T, bundle []byte) {
	for _, ref := range WidgetTargets() {
		Await(t, "a write of "+ref.String(), func() error {
			return Try(target.Read(t.Context(), c, ref)).Must(t).Write(t.Context(), c, bundle, false)
		})
	}
}

// WidgetsTrustOnly returns an error unless every target of the operator trusts just one CA.
func (c *Cluster) WidgetsTrustOnly(t T, ca trust.CA) (err error) {
	for _, ref := range WidgetTargets() {
		holds := Try(target.Read(t.Context(), c, ref)).Must(t).Holds(&trust.Ledger{CAs: []trust.Record{{CA: ca}}})
		err = errors.Join(err, Expect(holds, "%s has another bundle", ref))
	}
	return err
}

// CreateWidget creates a Widget in the old version, with no paint. That takes conversion, defaulting
// and validation. An empty name makes it a dry run.
func (c *Cluster) CreateWidget(ctx context.Context, namespace, name string) error {
	request := c.Discovery().RESTClient().Post().AbsPath("/apis/widgets.example/v1alpha1/namespaces", namespace, "widgets")
	if name == "" {
		name = "load"
		request.Param("dryRun", "All")
	}
	widget := fmt.Sprintf(`{"apiVersion":"widgets.example/v1alpha1","kind":"Widget","metadata":{"name":%q},"spec":{}}`, name)
	result := request.SetHeader("Content-Type", runtime.ContentTypeJSON).Body([]byte(widget)).Do(ctx)
	if stored, _ := result.Raw(); result.Error() == nil && !strings.Contains(string(stored), `"paint":"grey"`) {
		return ErrUnmutated
	}
	return result.Error()
}

// CallWidgetStats calls the operator's aggregated API. A failure is not tried again.
func (c *Cluster) CallWidgetStats(ctx context.Context) error {
	return c.Discovery().RESTClient().Get().AbsPath("/apis/stats.widgets.example/v1/starts/replica").MaxRetries(0).Do(ctx).Error()
}

// AwaitWidgets waits until every kind of call to the operator works.
func (c *Cluster) AwaitWidgets(t T, namespace string) {
	t.Helper()
	Await(t, "the operator to answer", func() error {
		return errors.Join(c.CreateWidget(t.Context(), namespace, ""), c.CallWidgetStats(t.Context()))
	})
}

// StoreWidgetsAs makes a version of the CRD the one that is stored from now on.
func (c *Cluster) StoreWidgetsAs(t T, version string) {
	patch := fmt.Sprintf(`[{"op":"replace","path":"/spec/versions/0/storage","value":%t},`+
		`{"op":"replace","path":"/spec/versions/1/storage","value":%t}]`, version == "v1", version != "v1")
	const crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.widgets.example"
	Must(t, c.Discovery().RESTClient().Patch(types.JSONPatchType).AbsPath(crd).Body([]byte(patch)).Do(t.Context()).Error())
}

// AwaitAlike waits until the operator's controller has counted a Widget's like.
func (c *Cluster) AwaitAlike(t T, namespace, name string, count int) {
	t.Helper()
	Await(t, "the controller", func() error {
		request := c.Discovery().RESTClient().Get().AbsPath("/apis/widgets.example/v1/namespaces", namespace, "widgets", name)
		stored, err := request.DoRaw(t.Context())
		return errors.Join(err, ExpectText(string(stored), fmt.Sprintf(`"alike":%d`, count)))
	})
}
