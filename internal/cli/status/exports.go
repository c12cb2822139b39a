package status

import (
	"context"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/cli/export"
	"graft.sh/graft/internal/control/list"
	"graft.sh/graft/internal/serve/policystore"
)

// An Export is what graft export made of one policy, as it is installed.
type Export struct {
	Policy string `json:"policy"`
	// Outdated names the admission policies that are from another version than the one in force in Graft.
	Outdated []string `json:"outdated,omitempty"`
}

// noteExports does not fail the check, so that graft status --wait can stand between a change and its export.
func (in *inspection) noteExports(ctx context.Context, c *Check, observed *policystore.Observation) {
	installed, err := in.readExports(ctx)
	if err != nil {
		c.notef("not checked for exports: %v", err)
	}
	for _, name := range slices.Sorted(maps.Keys(installed)) {
		found := Export{Policy: name}
		version, inForce := observed.InForce[name]
		if inForce {
			current := export.Digests([]byte(version.Text), name)
			for _, object := range installed[name] {
				if !slices.Contains(current[:], object.Annotations[export.DigestAnnotation]) {
					found.Outdated = append(found.Outdated, object.Name)
				}
			}
		}
		switch {
		case !inForce:
			c.notef("%s: exported; Graft has no such policy to compare it with", name)
		case found.Outdated == nil:
			c.notef("%s: its export is up to date", name)
		default:
			c.notef("warning: %s: its export is older than the policy, or from another version of it (%s); "+
				"export it again, and prune by the label %s=%s", name, found.Outdated[0], export.Label, name)
		}
		in.Exports = append(in.Exports, found)
	}
}

// readExports returns the exported admission policies, by the name of their Graft policy.
func (in *inspection) readExports(ctx context.Context) (map[string][]metav1.PartialObjectMetadata, error) {
	installed := map[string][]metav1.PartialObjectMetadata{}
	note := func(object *metav1.PartialObjectMetadata) error {
		installed[object.Labels[export.Label]] = append(installed[object.Labels[export.Label]], *object)
		return nil
	}
	for _, resource := range []string{"validatingadmissionpolicies", "mutatingadmissionpolicies"} {
		for _, version := range []string{"v1", "v1beta1"} {
			request := in.Client.CoreV1().RESTClient().Get().AbsPath("/apis/admissionregistration.k8s.io", version, resource)
			_, err := list.Each(ctx, request, list.Metadata, metav1.ListOptions{LabelSelector: export.Label}, note)
			if apierrors.IsNotFound(err) {
				continue // the cluster does not serve that version
			}
			if err != nil {
				return nil, err
			}
			break
		}
	}
	return installed, nil
}
