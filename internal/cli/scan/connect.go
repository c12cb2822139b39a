package scan

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/serve/caches"
	"graft.sh/graft/internal/serve/policystore"
)

// cacheBudget is more than a replica has, since a scan reads through the caches as fast as it can.
const cacheBudget = 256 << 20

// A Target is an installation of Graft, and the way to reach its cluster.
type Target struct {
	Config                                 *rest.Config
	Client                                 kubernetes.Interface
	Namespace, Configurations, PolicyState string
	// DefaultExclude applies if the webhook configurations do not record which
	// namespaces are excluded, as with --inject-only.
	DefaultExclude resource.Exclusions
}

// Connect gives the scanner its clients, and the installation's policies and exclusions. If there
// are candidates, the scan is for those alone, as if they were enforced, and Graft need not be installed.
func (s *Scanner) Connect(ctx context.Context, target Target, candidates []*engine.Policy) error {
	var err error
	if s.Exclude, err = target.exclusions(ctx, candidates == nil); err != nil {
		return err
	}
	if err := s.checkNamespace(ctx, target.Client); err != nil {
		return err
	}
	s.Policies = admit.NewSet(candidates...).Enforced().Policies()
	observed, err := policystore.Observe(ctx, policystore.Location{
		Client: target.Client.CoreV1(), Namespace: target.Namespace, State: target.PolicyState,
	})
	switch s.AreCandidates = candidates != nil; {
	case !s.AreCandidates && err != nil:
		return err
	case !s.AreCandidates:
		s.Policies, s.InForce, s.Pending = observed.Policies(), observed.Policies(), observed.Pending
	case err == nil:
		s.InForce = observed.Policies()
	}
	s.Discovery = target.Client.Discovery().RESTClient()
	if s.Objects, err = dynamic.NewForConfig(target.Config); err != nil {
		return err
	}
	watchConfig := *target.Config
	watchConfig.Timeout = 0 // a request timeout would end the caches' watches
	httpClient, err := rest.HTTPClientFor(&watchConfig)
	if err != nil {
		return err
	}
	s.Cluster, err = caches.New(&watchConfig, httpClient, target.Namespace, cacheBudget)
	return err
}

// exclusions returns the namespaces that the installation keeps from its policies.
func (t Target) exclusions(ctx context.Context, mustBeInstalled bool) (resource.Exclusions, error) {
	configs, err := webhookconfig.Read(ctx, t.Client, webhookconfig.Pair(t.Configurations))
	if err != nil {
		return nil, err
	}
	if len(configs) == 0 && mustBeInstalled {
		return nil, fmt.Errorf("there is no webhook configuration %q; is Graft installed?", t.Configurations)
	}
	if home := homeOf(configs); home != "" && home != t.Namespace {
		return nil, fmt.Errorf("there is no Graft in namespace %q: it is in %q; to scan only one namespace, use --in", t.Namespace, home)
	}
	for _, config := range configs {
		if stamp := webhookconfig.ReadStamp(config.Annotations); stamp != nil && len(config.Entries) > 0 {
			return stamp.Exclude, nil
		}
	}
	return t.DefaultExclude, nil
}

// homeOf returns the namespace that the entries show Graft to be in, or "" if they do not.
func homeOf(configs []*webhookconfig.Config) (home string) {
	for _, config := range configs {
		for _, entry := range config.Entries {
			if webhookconfig.Path(entry) == policy.ProbePath && entry.NamespaceSelector != nil {
				home = cmp.Or(home, entry.NamespaceSelector.MatchLabels[corev1.LabelMetadataName])
			}
			if service := entry.ClientConfig.Service; service != nil {
				return service.Namespace
			}
		}
	}
	return home
}

// checkNamespace refuses a namespace that is excluded or does not exist. A scan of it
// would find nothing, and so look clean.
func (s *Scanner) checkNamespace(ctx context.Context, client kubernetes.Interface) error {
	if s.Namespace == "" {
		return nil
	}
	if s.Exclude.Has(s.Namespace) {
		return fmt.Errorf("--in: namespace %q is excluded from every policy", s.Namespace)
	}
	if _, err := client.CoreV1().Namespaces().Get(ctx, s.Namespace, metav1.GetOptions{}); apierrors.IsNotFound(err) {
		return fmt.Errorf("--in: there is no namespace %q", s.Namespace)
	}
	return nil
}
