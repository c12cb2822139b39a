package pod

import (
	"testing"

	"graft.sh/graft/internal/jsontree"
)

func TestASuccessorKeepsBothTolerationsOfOneKey(t *testing.T) {
	const own, added = `{"key":"node.kubernetes.io/not-ready","effect":"NoSchedule"}`, `{"key":"node.kubernetes.io/not-ready","effect":"NoExecute"}`
	controller := jsontree.Literal(`{"kind":"ReplicaSet","spec":{"template":{"spec":{"containers":[],"tolerations":[` + own + `]}}}}`)
	stored := jsontree.Literal(`{"metadata":{"name":"a"},"spec":{"tolerations":[` + own + "," + added + `]}}`)
	if got := Successor(controller, stored).At("spec", "tolerations"); !jsontree.Equal(got, stored.At("spec", "tolerations")) {
		t.Errorf("got %s", got.JSON())
	}
}
