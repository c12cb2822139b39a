package main

import (
	"errors"
	"fmt"

	"github.com/spf13/pflag"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"graft.sh/graft/internal/control/webhookconfig"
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
	config.Wrap(webhookconfig.HideKeys)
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
