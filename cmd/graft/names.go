package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"

	"graft.sh/graft/internal/cli/installation"
	"graft.sh/graft/internal/control/target"
)

const defaultNamespace = "graft-system"

// names are the names of one installation's objects.
type names struct {
	namespace, name                 string
	service, secret, configurations string
}

func (n *names) bind(flags *pflag.FlagSet) {
	flags.StringVarP(&n.namespace, "namespace", "n", "", `Graft's namespace (default: $POD_NAMESPACE, or "graft-system")`)
	flags.StringVar(&n.name, "name", "graft", "the installation's name, from which the other names and the state ConfigMaps' derive")
	flags.StringVar(&n.service, "service", "", "the Service in front of the replicas (default: NAME)")
	flags.StringVar(&n.secret, "secret", "", "the Secret that holds the certificates (default: NAME-tls)")
	flags.StringVar(&n.configurations, "webhook-config", "", "the mutating and the validating webhook configuration (default: NAME)")
}

// complete fills in the defaults, and checks that each name is one that Kubernetes allows.
func (n *names) complete() error {
	n.namespace = cmp.Or(n.namespace, os.Getenv("POD_NAMESPACE"), defaultNamespace)
	n.service = cmp.Or(n.service, n.name)
	n.secret = cmp.Or(n.secret, n.name+"-tls")
	n.configurations = cmp.Or(n.configurations, n.name)
	for _, name := range []struct {
		flag, value string
		check       func(string) []string
	}{
		{"namespace", n.namespace, validation.IsDNS1123Label},
		{"name", n.name, validation.IsDNS1123Label},
		{"service", n.service, validation.IsDNS1123Label},
		{"secret", n.secret, validation.IsDNS1123Subdomain},
		{"webhook-config", n.configurations, validation.IsDNS1123Subdomain},
	} {
		if problems := name.check(name.value); len(problems) > 0 {
			problem, _, _ := strings.Cut(problems[0], " (e.g.")
			return fmt.Errorf("--%s %q: %s", name.flag, name.value, problem)
		}
	}
	return nil
}

// inherit takes the names that the manifests pass in the environment, which follow a kustomize
// namePrefix or nameSuffix. A flag has the last word.
func (n *names) inherit(flags *pflag.FlagSet) {
	if !flags.Changed("name") {
		n.service = cmp.Or(n.service, os.Getenv("GRAFT_SERVICE"))
		n.configurations = cmp.Or(n.configurations, os.Getenv("GRAFT_WEBHOOK_CONFIG"))
	}
}

// find returns the installation that the flags name. What they leave out comes from its replicas.
func (n *names) find(ctx context.Context, client kubernetes.Interface, flags *pflag.FlagSet) (installation.Installation, error) {
	assumed := installation.Installation{
		Client: client, Namespace: n.namespace, Service: n.service, Secret: n.secret, Targets: target.Pair(n.configurations),
		CAState: n.caState(), PolicyState: n.policyState(),
	}
	return assumed.Find(ctx, installation.Given{
		Name: flags.Changed("name"), Service: flags.Changed("service"),
		Secret: flags.Changed("secret"), Targets: flags.Changed("webhook-config"),
	})
}

func (n *names) caState() string     { return n.name + installation.CAStateSuffix }
func (n *names) policyState() string { return n.name + installation.PolicyStateSuffix }
