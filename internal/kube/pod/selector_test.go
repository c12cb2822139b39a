package pod_test

import (
	"fmt"
	"testing"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
)

func TestEachKindOfControllerHasItsOwnFormOfSelector(t *testing.T) {
	const template = `"template":{"metadata":{"labels":{"from":"template"}},"spec":{"containers":[]}}`
	for _, c := range []struct{ kind, selector, want string }{
		{"ReplicaSet", `{"matchLabels":{"a":"b"},"matchExpressions":[{"key":"c","operator":"DoesNotExist"}]}`, "a=b,!c"},
		{"ReplicationController", `{"a":"b"}`, "a=b"},
		{"ReplicationController", "null", "from=template"},
		{"Widget", `"all"`, "<nil>"},
		{"Job", "null", "<nil>"},
	} {
		workload := jsontree.Literal(fmt.Sprintf(`{"kind":%q,"spec":{"selector":%s,%s}}`, c.kind, c.selector, template))
		if got := fmt.Sprint(pod.SelectorOf(workload)); got != c.want {
			t.Errorf("a %s with %s selects %s, want %s", c.kind, c.selector, got, c.want)
		}
	}
}
