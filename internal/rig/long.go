package rig

import "testing"

// Long marks a test that would take make test past its six minutes. It is
// skipped under -short, and so left to make test-long.
func Long(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("left to make test-long")
	}
}
