package released

import (
	"context"
	"crypto/tls"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"graft.sh/graft/pkg/certs"
	"graft.sh/graft/pkg/health"
	"graft.sh/graft/pkg/mutate"
)

// The Go names that the docs and the examples show. The compiler holds them to their types.
var (
	_ func(manager.Manager, certs.Options) (*certs.Keeper, error) = certs.New
	_ func(*certs.Keeper) []prometheus.Collector                  = (*certs.Keeper).Collectors
	_ health.Source                                               = (*certs.Keeper)(nil)

	_ = certs.Options{
		Namespace: "", Service: "", Secret: "", State: "", Names: []string{}, External: false, ClientAuth: false,
		MutatingConfigurations: []string{}, ValidatingConfigurations: []string{}, CRDs: []string{}, APIServices: []string{},
		CALifetime: time.Hour, CertLifetime: time.Hour, Settle: certs.DefaultSettle, Events: events.EventRecorder(nil),
	}

	_ func(health.Options) *health.Server = health.NewServer
	_ interface {
		webhook.Server
		SetSource(health.Source)
		StartedChecker() healthz.Checker
		Drain(context.Context) context.Context
		Collector() prometheus.Collector
		GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error)
	} = (*health.Server)(nil)

	_ = health.Options{Addr: "", ProbeAddr: "", SkipAddressCheck: false, EnvtestCertDir: ""}

	_ = func(cluster interface {
		Get(ctx context.Context, of mutate.Resource, namespace, name string) (string, error)
		Owner(ctx context.Context, of mutate.Resource, namespace, name, uid string) (string, error)
		Kind(mutate.Resource) string
		Call(context.Context, *mutate.Call, mutate.Question) (string, error)
	},
	) (patch, review []byte) {
		policies, _ := mutate.Load("name", []byte{})
		request, _ := mutate.ParseReview("")
		decision, _ := policies[0].Mutate(context.Background(), request, cluster)
		return decision.Patch, decision.AppendReview(nil, request)
	}
)
