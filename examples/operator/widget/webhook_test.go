package widget_test

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	v1 "graft.sh/graft/examples/operator/api/v1"
	"graft.sh/graft/examples/operator/api/v1alpha1"
	"graft.sh/graft/examples/operator/widget"
	"graft.sh/graft/internal/rig"
	"graft.sh/graft/pkg/health"
)

func TestTheWebhooksUnderEnvtest(t *testing.T) {
	scheme := runtime.NewScheme()
	rig.Must(t, errors.Join(v1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)))
	testEnv := &envtest.Environment{
		Scheme: scheme, CRDDirectoryPaths: []string{"../config/crd.yaml"}, ControlPlaneStartTimeout: time.Minute, ControlPlaneStopTimeout: time.Minute,
		CRDInstallOptions:     envtest.CRDInstallOptions{MaxTime: time.Minute},
		WebhookInstallOptions: envtest.WebhookInstallOptions{Paths: []string{"../config/webhooks.yaml"}},
		BinaryAssetsDirectory: strings.TrimSpace(rig.Try(rig.Run(t, rig.Path(t, "hack/control-plane.sh"))).Must(t)),
	}
	config := rig.Try(testEnv.Start()).Must(t)
	t.Cleanup(func() { rig.Must(t, testEnv.Stop()) })

	install := &testEnv.WebhookInstallOptions
	webhookServer := health.NewServer(health.Options{
		Addr:           net.JoinHostPort(install.LocalServingHost, strconv.Itoa(install.LocalServingPort)),
		EnvtestCertDir: install.LocalServingCertDir,
	})
	options := ctrl.Options{Scheme: scheme, WebhookServer: webhookServer, Metrics: metricsserver.Options{BindAddress: "0"}}
	mgr := rig.Try(ctrl.NewManager(config, options)).Must(t)
	rig.Must(t, widget.SetupWebhooks(mgr))
	go func() { _ = mgr.Start(t.Context()) }()

	create := func(paint string) (string, error) {
		old := &v1alpha1.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "w-"}, Spec: v1alpha1.WidgetSpec{Paint: paint}}
		err := mgr.GetClient().Create(t.Context(), old)
		return old.Spec.Paint, err
	}
	rig.Await(t, "the default", func() error {
		paint, err := create("")
		return errors.Join(err, rig.ExpectText(paint, "grey"))
	})
	rig.Await(t, "the refusal", func() error {
		_, err := create("invisible")
		return rig.ExpectText(fmt.Sprint(err), "a Widget must be visible")
	})
}
