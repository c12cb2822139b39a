package rig

import "testing"

// Long marks a test that would take make test past its six minutes. It is
// skipped under -short, and so runs only with LONG=1.
func Long(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("this runs with LONG=1")
	}
}
