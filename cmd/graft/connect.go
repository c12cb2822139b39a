package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// connection is how to reach a cluster, by kubectl's rules.
type connection struct {
	kubeconfig string
	overrides  clientcmd.ConfigOverrides
}

func (c *connection) bind(flags *pflag.FlagSet) {
	flags.StringVar(&c.kubeconfig, "kubeconfig", "", "kubeconfig file (default: $KUBECONFIG, ~/.kube/config, or the Pod's service account)")
	flags.StringVar(&c.overrides.CurrentContext, "context", "", "kubeconfig context to use")
}

// bindClient adds the flags that suit a command run by a person.
func (c *connection) bindClient(flags *pflag.FlagSet) {
	c.bind(flags)
	flags.StringVar(&c.overrides.AuthInfo.Impersonate, "as", "", "user to impersonate")
	flags.StringArrayVar(&c.overrides.AuthInfo.ImpersonateGroups, "as-group", nil, "group to impersonate; may be repeated")
	flags.StringVar(&c.overrides.Timeout, "request-timeout", "30s", "how long to wait for one API request")
}

// kubectlFlags returns the flags with which kubectl would reach the same cluster.
func (c *connection) kubectlFlags() (flags []string) {
	if c.kubeconfig != "" {
		flags = append(flags, "--kubeconfig", c.kubeconfig)
	}
	if c.overrides.CurrentContext != "" {
		flags = append(flags, "--context", c.overrides.CurrentContext)
	}
	return flags
}

func (c *connection) config() (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = c.kubeconfig
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &c.overrides).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured; set KUBECONFIG or pass --kubeconfig")
	} else if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	config.UserAgent = "graft/" + version()
	// Turn off client-go's rate limit. The code that could send many requests limits itself.
	config.QPS = -1
	config.WarningHandler = rest.NoWarnings{}
	return config, nil
}

func (c *connection) client() (*rest.Config, kubernetes.Interface, error) {
	config, err := c.config()
	if err != nil {
		return nil, nil, err
	}
	client, err := kubernetes.NewForConfig(config)
	return config, client, err
}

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

func (n *names) caState() string     { return n.name + "-state-ca" }
func (n *names) policyState() string { return n.name + "-state-policies" }
