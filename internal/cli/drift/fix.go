package drift

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

// Fix sends each object that needs only new metadata through admission again.
func (s *Scanner) Fix(ctx context.Context, report *Report, perSecond float64) error {
	limiter := rate.NewLimiter(rate.Limit(perSecond), 1)
	done := 0
	for i := range report.Findings {
		finding := &report.Findings[i]
		if finding.Need != Metadata {
			continue
		}
		if err := limiter.Wait(ctx); err != nil {
			return err
		}
		switch err := s.readmit(ctx, finding); {
		case apierrors.IsConflict(err):
			finding.NotFixed = "someone changed it meanwhile; run again"
		case err != nil && !apierrors.IsNotFound(err):
			finding.NotFixed = err.Error()
		default:
			finding.Fixed = true
		}
		done++
		if done%100 == 0 {
			s.Progress(fmt.Sprintf("re-admitted %d", done))
		}
	}
	return nil
}

// readmit makes an update that changes nothing itself, and fails if the object
// has changed since it was scanned. The webhooks do the rest.
func (s *Scanner) readmit(ctx context.Context, f *Finding) error {
	client := s.Objects.Resource(f.of).Namespace(f.Namespace)
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%s}}`, jsontree.Text(f.version).JSON())
	before, err := client.Get(ctx, f.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	// Try a dry run first. Another webhook could change a pod template, and so restart a workload.
	trial, err := client.Patch(ctx, f.Name, types.MergePatchType, patch, metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil {
		return err
	}
	if err := cmp.Or(onlyLabelsChange(before, trial), s.controllerKeeps(ctx, before, trial)); err != nil {
		return err
	}
	after, err := client.Patch(ctx, f.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	if err == nil && after.GetResourceVersion() == f.version {
		return errors.New("admission left it as it was; run graft status")
	}
	return err
}

func onlyLabelsChange(before, after *unstructured.Unstructured) error {
	was, err := before.MarshalJSON()
	if err != nil {
		return err
	}
	is, err := after.MarshalJSON()
	if err != nil {
		return err
	}
	if !sameButForLabels(string(was), string(is)) {
		return errors.New("an update would change more than its labels and annotations")
	}
	return nil
}

// controllerKeeps returns an error if the new labels would take the object out of its controller's
// selector, since the controller would then create a replacement.
func (s *Scanner) controllerKeeps(ctx context.Context, before, after *unstructured.Unstructured) error {
	reference := metav1.GetControllerOf(before)
	if reference == nil || maps.Equal(before.GetLabels(), after.GetLabels()) {
		return nil
	}
	of := resource.ForKind(schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind).GroupKind())
	if !slices.Contains(resource.Workloads(), of) {
		return nil
	}
	t, _ := of.Builtin()
	client := s.Objects.Resource(t.GroupVersionResource()).Namespace(before.GetNamespace())
	controller, err := client.Get(ctx, reference.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("reading its controller: %w", err)
	}
	text, err := controller.MarshalJSON()
	if err == nil && pod.LeavesSelector(jsontree.Literal(strings.TrimSpace(string(text))), before.GetLabels(), after.GetLabels()) {
		return fmt.Errorf("the selector of its %s would no longer find it", reference.Kind)
	}
	return err
}
