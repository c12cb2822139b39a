package scan

import (
	"context"
	"errors"
	"maps"
	"testing"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/serve/caches"
)

// A failingCluster counts the calls to each endpoint, whose name says how it fails.
type failingCluster struct {
	engine.Cluster
	made map[string]int
}

func (c failingCluster) Call(_ context.Context, call *policy.Call, _ policy.Question) (string, error) {
	c.made[call.Name]++
	if call.Name == "silent" || (call.Name == "fitful" && c.made[call.Name]%maxTimeouts != 0) {
		return "", caches.ErrNoAnswer
	}
	return "", errors.New("status 500")
}

func TestOnlyAnEndpointThatStaysSilentIsGivenUp(t *testing.T) {
	const rounds = 3 * maxTimeouts
	failing, want := failingCluster{made: map[string]int{}}, map[string]int{"silent": maxTimeouts, "fitful": rounds, "refusing": rounds}
	cluster := impatientCluster{failing, map[*policy.Call]int{}}
	for name := range want {
		call := &policy.Call{Name: name}
		for range rounds {
			if _, err := cluster.Call(t.Context(), call, policy.Question{}); err == nil {
				t.Fatal("a failure became an answer")
			}
		}
	}
	if !maps.Equal(failing.made, want) {
		t.Errorf("the calls made are %v, want %v", failing.made, want)
	}
}
