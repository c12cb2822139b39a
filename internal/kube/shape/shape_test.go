package shape_test

import (
	"strings"
	"testing"

	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
)

func TestAnUnknownFieldIsASlipOrMayBeNewer(t *testing.T) {
	pods := shape.Of(resource.Pods)
	if err := pods.CheckPath([]string{"metadata", "labels", "any.example/key"}); err != nil {
		t.Error(err)
	}
	for field, mayBeNewer := range map[string]bool{"hostPid": false, "contaners": false, "quantumAffinity": true} {
		if err := pods.CheckPath([]string{"spec", field}); err == nil || shape.MayBeNewer(err) != mayBeNewer {
			t.Errorf("%s gives %v, and MayBeNewer must be %t", field, err, mayBeNewer)
		}
	}
}

func TestAPathIsCutAtItsFirstList(t *testing.T) {
	for path, want := range map[string]string{"spec.containers.image": "spec.containers", "metadata.labels.a": "metadata.labels.a"} {
		if got := strings.Join(shape.Of(resource.Pods).UpToList(strings.Split(path, ".")), "."); got != want {
			t.Errorf("%s gives %s", path, got)
		}
	}
}
