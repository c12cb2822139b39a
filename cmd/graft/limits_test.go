package main

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"graft.sh/graft/internal/rig"
)

// endless is a pipe whose writer never stops.
type endless struct{}

func (endless) Read(p []byte) (int, error) {
	return copy(p, bytes.Repeat([]byte("y\n"), len(p)/2+1)), nil
}

func TestAFileThatIsTooMuchIsRefusedByEveryCommand(t *testing.T) {
	policy := rig.TempFile(t, "policy.yaml", rig.ManyPolicies(1))
	manifest := "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: &a " + strings.Repeat("x", 100_000) + ", finalizers: [" + strings.Repeat("*a,", 5000) + "]}"
	for _, c := range []struct {
		args  []string
		input io.Reader
		want  string
	}{
		{[]string{"preview", "-p", "-"}, strings.NewReader(rig.ManyAliases(5000)), "aliases expand too far"},
		{[]string{"rbac", "-p", "-"}, strings.NewReader(rig.ManyMergedKeys(60_000)), "more than 100000 fields"},
		{[]string{"preview", "-p", policy, "-"}, strings.NewReader(manifest), "aliases expand too far"},
		{[]string{"doctor", "-f", "-"}, endless{}, "stdin: too large: the file has more than 64 MiB"},
	} {
		var complaint strings.Builder
		if code := run(t.Context(), c.args, c.input, io.Discard, &complaint); code != exitUsage || !strings.Contains(complaint.String(), c.want) {
			t.Errorf("%v: exit code %d, with %.200s", c.args, code, &complaint)
		}
	}
}
