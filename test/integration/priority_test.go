package integration

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"graft.sh/graft/internal/rig"
)

// The API server is its own, and has few seats.
func TestGraftsReadsDoNotQueueBehindATenantsRequests(t *testing.T) {
	rig.Long(t)
	t.Parallel()
	in := rig.StartCluster(t, cluster.Binary, "max-requests-inflight=60", "max-mutating-requests-inflight=1").Install(t)
	rig.Must(t, in.PutPolicy(t.Context(), "label", strings.Replace(rig.LabelPolicy("label", in.Home, "yes"), "kubernetes.io/metadata.name", "site", 1)))
	replica := in.Up(1)[0]
	in.AwaitStatus()
	replica.API.Lag(time.Hour) // so it has to read the namespace
	labelNamespace(in, in.Workloads, "site", in.Home)
	in.AwaitLabel()

	takeEverySeat(in)
	for range 5 {
		rig.Must(t, in.AdmitLabelled(t.Context()))
	}
}

// takeEverySeat has a service account send writes that hang in another webhook, until the API server queues them.
func takeEverySeat(in *rig.Install) {
	t := in.T
	silent := rig.Try(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")).Must(t)
	t.Cleanup(func() { rig.Must(t, silent.Close()) })
	in.MustApply(t, fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: silent},
  webhooks: [{name: silent.corp.example, sideEffects: None, admissionReviewVersions: [v1], timeoutSeconds: 30, clientConfig: {url: "https://%s"},
    namespaceSelector: {matchLabels: {site: %s}}, rules: [{apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE]}]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: tenant, namespace: %s},
  roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: ServiceAccount, name: default}]}`, silent.Addr(), in.Home, in.Workloads))
	config := rest.CopyConfig(in.Config)
	config.Impersonate.UserName = "system:serviceaccount:" + in.Workloads + ":default"
	secrets := kubernetes.NewForConfigOrDie(config).CoreV1().Secrets(in.Workloads)
	var writers sync.WaitGroup
	t.Cleanup(writers.Wait)
	for range 100 {
		writers.Go(func() {
			wait.UntilWithContext(t.Context(), func(ctx context.Context) {
				_, _ = secrets.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "s"}}, rig.DryRun) // it hangs, and then fails
			}, time.Second)
		})
	}
	rig.Await(t, "the tenant's writes to queue", func() error {
		metrics := string(rig.Try(in.CoreV1().RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context())).Must(t))
		const series = `apiserver_flowcontrol_current_%s_requests{flow_schema="service-accounts",priority_level="workload-low"}`
		inQueue, executing := fmt.Sprintf(series, "inqueue"), fmt.Sprintf(series, "executing")
		if err := rig.ExpectText(metrics, inQueue, executing); err != nil {
			return err
		}
		queued, held := rig.Metric(t, metrics, inQueue), rig.Metric(t, metrics, executing)
		return rig.Expect(queued > 0 && queued+held >= 100, "%v are queued, and %v are under way", queued, held)
	})
}
