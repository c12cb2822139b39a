//go:build !testclock

package main

import "k8s.io/utils/clock"

func newClock() clock.PassiveClock { return clock.RealClock{} }
