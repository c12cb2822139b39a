package rig

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// ExpectReleased holds what users can rely on today to a list in test/released. A line
// may be added to such a list, and never changed or removed.
func ExpectReleased(t T, list string, today []string) {
	t.Helper()
	file := "test/released/" + list + ".txt"
	released, current := sets.New(strings.Split(strings.TrimSpace(Read(t, file)), "\n")...), sets.New(today...)
	if gone := released.Difference(current); gone.Len() > 0 {
		t.Errorf("users rely on these lines of %s, so they must keep working:\n%s", file, strings.Join(sets.List(gone), "\n"))
	}
	if added := current.Difference(released); added.Len() > 0 {
		t.Errorf("if these are meant as promises, add them to %s:\n%s", file, strings.Join(sets.List(added), "\n"))
	}
}
