//go:build testclock

package main

import (
	"os"

	"k8s.io/utils/clock"

	"graft.sh/graft/internal/rig/testclock"
)

// newClock follows the clock of an integration test. No release is built with this tag.
func newClock() clock.PassiveClock { return testclock.Follow(os.Getenv(testclock.Variable)) }
