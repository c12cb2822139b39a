// Package audit prepares manifests for graft doctor.
//
// It is apart from package doctor so that a program which imports the doctor does not
// also get the manifest reader, and the policy engine with it.
package audit

import (
	"cmp"
	"fmt"

	"graft.sh/graft/internal/cli/manifest"
	"graft.sh/graft/pkg/doctor"
)

// Snapshot returns what a cluster would hold once objects were applied to it. Those that
// name no namespace go into namespace. As with kubectl apply, if an object is given more
// than once, the last one counts.
func Snapshot(objects []manifest.Object, namespace string) (*doctor.Snapshot, error) {
	id := func(o manifest.Object) string {
		return fmt.Sprint(o.Kind.GroupKind(), " ", cmp.Or(o.Namespace, namespace), "/", o.Name)
	}
	last := map[string]int{}
	for i, object := range objects {
		last[id(object)] = i
	}
	snapshot := doctor.NewSnapshot()
	for i, object := range objects {
		if object.Name != "" && last[id(object)] != i {
			continue
		}
		if err := snapshot.Add(object.Kind, []byte(object.JSON), namespace); err != nil {
			return nil, fmt.Errorf("%s: %w", object.Source, err)
		}
	}
	return snapshot, nil
}
