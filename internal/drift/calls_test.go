package drift

import (
	"context"
	"errors"
	"testing"

	"graft.sh/graft/internal/policy"
	"graft.sh/graft/pkg/mutate"
)

// A flakyCluster fails each call that has a body.
type flakyCluster struct {
	mutate.Cluster
	calls int
}

func (c *flakyCluster) Call(_ context.Context, _ *policy.Call, body []byte, _ bool) (string, error) {
	if c.calls++; body != nil {
		return "", errors.New("no answer")
	}
	return "true", nil
}

func TestOnlyAnEndpointThatKeepsFailingIsGivenUp(t *testing.T) {
	flaky, dead, fitful := &flakyCluster{}, &policy.Call{}, &policy.Call{}
	cluster := impatientCluster{flaky, map[*policy.Call][]error{}}
	const rounds = 3 * maxCallFailures
	for range rounds {
		for _, call := range []*policy.Call{dead, fitful} {
			if _, err := cluster.Call(t.Context(), call, []byte("{}"), true); err == nil {
				t.Fatal("a failure became an answer")
			}
		}
		if _, err := cluster.Call(t.Context(), fitful, nil, true); err != nil {
			t.Fatal(err)
		}
	}
	if want := maxCallFailures + 2*rounds; flaky.calls != want {
		t.Errorf("%d calls were made, want %d", flaky.calls, want)
	}
}
