package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/cli/manifest"
	"graft.sh/graft/internal/cli/preview"
	"graft.sh/graft/internal/display"
)

type previewFlags struct {
	exclusionFlags
	preview.Options
	policies, calls, old []string
	output, home         string
	explain              bool
}

func newPreviewCommand() *cobra.Command {
	var f previewFlags
	cmd := &cobra.Command{
		Use:   "preview -p POLICY [FILE...]",
		Short: "Show what admission would do to manifests, with no cluster",
		Long: `Run policies on manifests, as if each object were being created. FILE and POLICY are
files, folders, or - for standard input. Namespaces, lookups and owners come from the
manifests themselves. With no FILE, the policies are only checked.

An object that is also in --old is updated instead. A FILE may also hold an AdmissionReview,
which is answered as it stands, with its own operation and user.

The exit code is 1 if anything would be refused.`,
		Example: `  graft preview -p policy.yaml deployment.yaml
  helm template shop ./chart | graft preview -p policies/ --explain -`,
		RunE: f.run,
	}
	flags := cmd.Flags()
	bindPolicies(cmd, &f.policies)
	choiceVar(flags, &f.output, "output", "o", "a diff, or the admitted objects; json prints one List", "diff", "yaml", "json")
	flags.BoolVar(&f.explain, "explain", false, "say why each rule did or did not fire")
	flags.StringVarP(&f.Namespace, "namespace", "n", "default", "the namespace of objects that name none")
	flags.StringArrayVar(&f.calls, "call", nil, "the answer to a policy's call, as NAME=JSON or NAME=@FILE; may be repeated")
	flags.StringVar(&f.User, "as", "preview", "the user that rules see in request.userInfo; a workload's Pod is its controller's")
	flags.StringArrayVar(&f.Groups, "as-group", nil, "a group of that user; may be repeated")
	flags.StringArrayVar(&f.old, "old", nil, "a file or folder of the objects as they are stored now; may be repeated")
	flags.BoolVar(&f.Pods, "pods", true, "also admit the Pod that each workload would create")
	bindHome(cmd, &f.home)
	f.bind(flags)
	return cmd
}

func bindPolicies(cmd *cobra.Command, paths *[]string) {
	cmd.Flags().StringArrayVarP(paths, "policy", "p", nil, "a policy file or folder; may be repeated")
	_ = cmd.MarkFlagRequired("policy") // fails only for a flag that is not defined
}

func bindHome(cmd *cobra.Command, home *string) {
	cmd.Flags().StringVar(home, "graft-namespace", defaultNamespace, "Graft's own namespace, which policies never see")
}

func newReader(cmd *cobra.Command) *manifest.Reader {
	return &manifest.Reader{Stdin: cmd.InOrStdin(), Warn: func(message string) { cmd.PrintErrln("warning:", display.Line(message)) }}
}

// readObjects refuses an input with no objects. In a pipeline that usually means that the step before
// has failed, which must not look like a pass.
func readObjects(reader *manifest.Reader, paths []string) ([]manifest.Object, error) {
	objects, err := reader.Objects(paths)
	if err == nil && len(objects) == 0 {
		none := "found no Kubernetes object in " + strings.Join(paths, ", ")
		err = errors.New(strings.Join(append([]string{none}, reader.Unrendered()...), "; "))
	}
	return objects, err
}

// readRendered is for a command that judges files as they are written. A chart has no such reading.
func readRendered(reader *manifest.Reader, paths []string) ([]manifest.Object, error) {
	reader.Charts, reader.Kustomizations = nil, nil
	objects, err := readObjects(reader, paths)
	if err == nil && reader.Charts != nil {
		err = errors.New(reader.Unrendered()[0])
	}
	for i := 0; err == nil && i < len(reader.Kustomizations); i++ {
		reader.Warn(reader.Unrendered()[i])
	}
	return objects, err
}

func (f *previewFlags) run(cmd *cobra.Command, files []string) (err error) {
	if err := f.validate(); err != nil {
		return err
	}
	reader := newReader(cmd)
	reader.Home = f.home
	if f.Policies, err = reader.Policies(f.policies); err != nil {
		return err
	}
	if f.Answers, err = preview.ReadAnswers(f.calls, f.Policies); err != nil {
		return err
	}
	for _, p := range f.Policies {
		for _, warning := range admit.TryBare(cmd.Context(), p) {
			reader.Warn(warning)
		}
	}
	if len(files) == 0 {
		for _, p := range f.Policies {
			if _, err := fmt.Fprintf(cmd.OutOrStdout(), "policy %q is valid\n", p.Name); err != nil {
				return err
			}
		}
		return nil
	}
	objects, err := readRendered(reader, files)
	if err != nil {
		return err
	}
	if f.old != nil {
		if f.Old, err = readRendered(reader, f.old); err != nil {
			return err
		}
	} else if !slices.ContainsFunc(objects, preview.IsReview) {
		for _, warning := range preview.Unreached(f.Policies) {
			reader.Warn(warning)
		}
	}
	f.Home, f.Exclude = f.home, f.exclusions(f.home)
	items, assumed, err := preview.Run(cmd.Context(), f.Options, objects)
	if err != nil {
		return err
	}
	warnOfAssumed(reader, assumed)
	if err := f.print(cmd, items); err != nil {
		return err
	}
	if slices.ContainsFunc(items, func(item preview.Item) bool { return item.Refusals != nil }) {
		return failed(errors.New("admission would refuse some objects"))
	}
	return nil
}

func (f *previewFlags) print(cmd *cobra.Command, items []preview.Item) (err error) {
	var text string
	switch f.output {
	case "yaml":
		text, err = preview.YAML(items)
	case "json":
		text, err = preview.JSON(items)
	default:
		text = preview.Diff(items, f.explain)
	}
	for _, item := range items {
		if notes := item.Notes(f.explain); notes != "" && f.output != "diff" {
			cmd.PrintErr(item.Heading() + notes)
		}
	}
	if err == nil {
		_, err = fmt.Fprint(cmd.OutOrStdout(), text)
	}
	return err
}

func warnOfAssumed(reader *manifest.Reader, namespaces []string) {
	for _, namespace := range namespaces {
		reader.Warn(fmt.Sprintf("Namespace %q is not among the inputs, so it is taken to have no labels but its name", namespace))
	}
}
