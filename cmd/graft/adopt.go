package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/dynamic"

	"graft.sh/graft/internal/cli/adopt"
	"graft.sh/graft/internal/cli/manifest"
	"graft.sh/graft/internal/display"
)

type adoptFlags struct {
	connection
	account                rbacv1.Subject
	namespace, fromCluster string
}

func newAdoptCommand() *cobra.Command {
	f := adoptFlags{account: rbacv1.Subject{Kind: rbacv1.ServiceAccountKind}}
	cmd := &cobra.Command{
		Use:   "adopt [FILE...]",
		Short: "Have Graft keep an operator's certificates, in place of cert-manager",
		Long: `Print manifests without cert-manager's Issuers, Certificates and annotations, and with a
declaration and roles for each Service whose certificate Graft is then to keep. All else passes through.
With no FILE it reads standard input. If Graft cannot do what they ask, it prints nothing and exits 1.`,
		Example: `  helm template x CHART | graft adopt - | kubectl apply --server-side -f -
  helm install x CHART --post-renderer graft --post-renderer-args adopt
  graft adopt --from-cluster widget-system | kubectl apply -f -`,
		RunE: f.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&f.fromCluster, "from-cluster", "", "read the Certificates of this namespace, and print only what is to be added")
	flags.StringVarP(&f.namespace, "namespace", "n", "", "namespace of Certificates that name none (default: that of their dnsNames)")
	flags.StringVar(&f.account.Namespace, "graft-namespace", defaultNamespace, "Graft's namespace")
	flags.StringVar(&f.account.Name, "service-account", "graft", "Graft's service account, which for a Helm release is its name")
	f.bindClient(flags)
	return cmd
}

func (f *adoptFlags) run(cmd *cobra.Command, files []string) error {
	objects, documents, err := f.read(cmd, files)
	if err != nil {
		return err
	}
	plan, err := adopt.NewPlan(objects, f.namespace)
	if err != nil {
		return failed(err)
	}
	passed, err := adopt.Filter(documents)
	if err != nil {
		return failed(err)
	}
	added, err := plan.Manifests(f.account, defaultNamespace)
	if err != nil {
		return err
	}
	for _, note := range plan.Notes {
		cmd.PrintErrln("note:", display.Line(note))
	}
	if f.fromCluster != "" && plan.Declarations != nil {
		cmd.PrintErrf("Once this is applied and graft status --wait passes, run:\n  %s\n", strings.Join(plan.Farewell(), "\n  "))
	}
	var stream strings.Builder
	adopt.Append(&stream, passed)
	adopt.Append(&stream, added)
	_, err = fmt.Fprint(cmd.OutOrStdout(), stream.String())
	return err
}

// read returns the objects, and the documents that are to be filtered.
func (f *adoptFlags) read(cmd *cobra.Command, files []string) (objects []manifest.Object, documents []manifest.Document, _ error) {
	if f.fromCluster != "" {
		if len(files) > 0 {
			return nil, nil, errors.New("give either FILE or --from-cluster")
		}
		config, err := f.config()
		if err != nil {
			return nil, nil, err
		}
		client, err := dynamic.NewForConfig(config)
		if err == nil {
			objects, err = adopt.Read(cmd.Context(), client, f.fromCluster)
		}
		return objects, nil, err
	}
	if len(files) == 0 {
		files = []string{"-"}
	}
	reader := newReader(cmd)
	documents, err := reader.Documents(files)
	if err != nil {
		return nil, nil, err
	}
	for _, document := range documents {
		objects = append(objects, document.Objects...)
	}
	if unrendered := reader.Unrendered(); unrendered != nil {
		return nil, nil, errors.New(unrendered[0])
	} else if objects == nil { // the step before has usually failed
		return nil, nil, fmt.Errorf("found no Kubernetes object in %s", strings.Join(files, ", "))
	}
	return objects, documents, nil
}
