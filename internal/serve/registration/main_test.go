package registration

import (
	"os"
	"testing"

	"graft.sh/graft/internal/rig"
)

var cluster *rig.Cluster

func TestMain(m *testing.M) {
	os.Exit(rig.RunTests(m, func(t rig.T) { cluster = rig.StartCluster(t, "") }))
}
