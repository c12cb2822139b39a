package status

import (
	"errors"
	"testing"

	"graft.sh/graft/internal/control/target"
	"graft.sh/graft/internal/control/webhookconfig"
)

// The errors that the tests' API server can be made to give are in test/integration.
func TestTheDryRunsErrorGetsTheRightDiagnosis(t *testing.T) {
	const failed = `Internal error occurred: failed calling webhook `
	for message, want := range map[string]string{
		failed + `"probe.graft.sh": no endpoints available for service "graft"`:     "NoEndpoints",
		failed + `"probe.graft.sh": service "graft" not found`:                      "NoService",
		failed + `"mine.corp.example": context deadline exceeded`:                   "Timeout",
		failed + `"other.corp.example": no endpoints available for service "other"`: "Refused",
		`configmaps is forbidden`: "Refused",
	} {
		in := &inspection{
			targets: []*target.Target{{Slots: []target.Slot{{Entry: webhookconfig.Entry{Name: "mine.corp.example"}}}}},
			dryRun:  dryRunResult{err: errors.New(message)},
		}
		var check Check
		if err := in.checkDryRun(t.Context(), &check); err != nil || check.Reason != want {
			t.Errorf("%s gives %+v, %v; want %s", message, check, err, want)
		}
	}
}
