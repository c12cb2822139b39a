package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/spf13/cobra"

	"graft.sh/graft/internal/cli/images"
	"graft.sh/graft/internal/cli/preview"
	"graft.sh/graft/internal/display"
)

type imagesFlags struct {
	scanFlags
	excluded         exclusionFlags
	calls, platforms []string
	check, lock      bool
	caFile           string
}

func newImagesCommand() *cobra.Command {
	var f imagesFlags
	cmd := &cobra.Command{
		Use:   "images [-p POLICY] [FILE...]",
		Short: "List the images that Pods would pull, and where to copy them from",
		Long: `Print SOURCE DESTINATION for each image that policies rewrite, sidecars included. The images that
no policy rewrites go to standard error. With no FILE it lists those of the cluster, by default
under the installed policies. With FILE it needs no cluster, and uses only the policies of -p.

--check and --lock ask the mirror, with Docker's credentials. The exit code is 1 if the mirror
lacks an image, or if the list may be incomplete.`,
		Example: `  graft images -p policies/ manifests/ | xargs -n2 crane copy
  graft images --check --ca-file company-ca.crt`,
		RunE: f.run,
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.check, "check", false, "ask the mirror for each image, and print only those that it lacks")
	flags.BoolVar(&f.lock, "lock", false, "ask the mirror for each image's digest, and print them as the pins of an images rule")
	flags.StringVar(&f.caFile, "ca-file", "", "PEM file of CAs to trust for the mirror, beside the system's")
	flags.StringSliceVar(&f.platforms, "platform", nil,
		"with --check, the platforms that images must be for, such as linux/arm64 (default: those of the nodes, if there is no FILE)")
	flags.StringArrayVar(&f.calls, "call", nil, "with FILE, the answer to a policy's call, as NAME=JSON or NAME=@FILE; may be repeated")
	cmd.MarkFlagsMutuallyExclusive("check", "lock")
	f.excluded.bind(flags)
	f.bind(cmd)
	return cmd
}

func (f *imagesFlags) run(cmd *cobra.Command, files []string) error {
	registry, err := images.NewRegistry(f.caFile)
	if err != nil {
		return fmt.Errorf("--ca-file: %w", err)
	}
	registry.Progress = func(done, all int, image string, err error) {
		verdict := "ok"
		if err != nil {
			verdict = display.Line(err.Error())
		}
		cmd.PrintErrf("[%d/%d] %s: %s\n", done, all, image, verdict)
	}
	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()
	inventory, err := f.take(ctx, cmd, files)
	if err != nil {
		return err
	}
	found, clashes := inventory.Images()
	inventory.Gaps = append(inventory.Gaps, clashes...)
	mirrored := printUnrewritten(cmd, found)
	var text string
	switch {
	case (f.check || f.lock) && len(mirrored) == 0:
		return errors.New("no policy points an image at a mirror, so there is nothing to ask")
	case f.check:
		if registry.Platforms, err = f.wantedPlatforms(ctx, files); err != nil {
			return err
		}
		if registry.Platforms == nil {
			cmd.PrintErrln("note: no platform is known, so any will do; give --platform")
		}
		missing, unknown := registry.Missing(ctx, mirrored)
		text, err = pairs(missing), shortfall(len(missing), unknown, len(mirrored))
	case f.lock:
		pins, unknown := registry.Lock(ctx, mirrored)
		text, err = pinsText(pins), shortfall(0, unknown, len(mirrored))
	default:
		text = pairs(mirrored)
	}
	if _, err := fmt.Fprint(cmd.OutOrStdout(), text); err != nil {
		return err
	}
	for _, gap := range inventory.Gaps {
		cmd.PrintErrln("not checked:", display.Line(gap))
		err = cmp.Or(err, errors.New("the list may be incomplete"))
	}
	return failed(err)
}

func (f *imagesFlags) wantedPlatforms(ctx context.Context, files []string) (platforms []v1.Platform, _ error) {
	if f.platforms == nil && len(files) == 0 {
		return images.PlatformsOfNodes(ctx, &f.scanner)
	}
	for _, text := range f.platforms {
		platform, err := v1.ParsePlatform(text)
		if err != nil || platform.Architecture == "" {
			return nil, fmt.Errorf("--platform: %q is not like linux/arm64", text)
		}
		platforms = append(platforms, *platform)
	}
	return platforms, nil
}

func (f *imagesFlags) take(ctx context.Context, cmd *cobra.Command, files []string) (_ *images.Inventory, err error) {
	if err := cmp.Or(f.excluded.validate(), f.complete()); err != nil {
		return nil, err
	}
	if len(files) == 0 {
		if err := f.connect(ctx, cmd); err != nil {
			return nil, err
		}
		f.scanner.Exclude = append(f.scanner.Exclude, f.excluded.excluded...)
		cmd.PrintErrln("note: custom resources that no policy matches are not read; for those, pipe in the output of kubectl get -o yaml")
		return images.OfCluster(ctx, &f.scanner)
	}
	reader := newReader(cmd)
	options := preview.Options{
		Namespace: cmp.Or(f.scanner.Namespace, "default"), Exclude: f.excluded.exclusions(f.namespace), User: "preview", Home: f.namespace,
	}
	if f.policies == nil {
		reader.Warn("with FILE and no --policy, nothing is rewritten")
	} else if options.Policies, err = reader.Policies(f.policies); err != nil {
		return nil, err
	}
	if options.Answers, err = preview.ReadAnswers(f.calls, options.Policies); err != nil {
		return nil, err
	}
	reader.Charts = nil // those among the policies
	objects, err := readObjects(reader, files)
	if err != nil {
		return nil, err
	}
	inventory, err := images.OfManifests(ctx, options, objects)
	warnOfAssumed(reader, inventory.Assumed)
	inventory.Gaps = append(reader.Unrendered(), inventory.Gaps...)
	return inventory, err
}

// printUnrewritten names the images that have no source to copy from, and returns those that are at a mirror.
func printUnrewritten(cmd *cobra.Command, all []images.Image) (mirrored []images.Image) {
	for _, image := range all {
		switch {
		case !image.AtMirror:
			cmd.PrintErrf("not rewritten: %s (%s)\n", image.Destination, display.Line(image.UsedBy))
			continue
		case image.Source == image.Destination:
			cmd.PrintErrf("at the mirror, with no known source: %s (%s)\n", image.Destination, display.Line(image.UsedBy))
		}
		mirrored = append(mirrored, image)
	}
	return mirrored
}

func pairs(list []images.Image) string {
	var text strings.Builder
	for _, image := range list {
		if image.Source != image.Destination {
			text.WriteString(image.Source + " " + image.Destination + "\n")
		}
	}
	return text.String()
}

func pinsText(pins map[string]string) string {
	if len(pins) == 0 {
		return "pins: {}\n"
	}
	var text strings.Builder
	text.WriteString("pins:\n")
	for _, name := range slices.Sorted(maps.Keys(pins)) {
		fmt.Fprintf(&text, "  %q: %s\n", name, pins[name])
	}
	return text.String()
}

func shortfall(missing, unknown, all int) error {
	switch {
	case unknown > 0:
		return fmt.Errorf("of %d images, the mirror gave no digest for %d", all, missing+unknown)
	case missing > 0:
		return fmt.Errorf("of %d images, the mirror lacks %d", all, missing)
	default:
		return nil
	}
}
