package drift

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"graft.sh/graft/internal/cli/scan"
	"graft.sh/graft/internal/jsontree"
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
	if !sameButForLabels(scan.JSON(before), scan.JSON(trial)) {
		return errors.New("an update would change more than its labels and annotations")
	}
	after, err := client.Patch(ctx, f.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	if err == nil && after.GetResourceVersion() == f.version {
		return errors.New("admission left it as it was; run graft status")
	}
	return err
}
