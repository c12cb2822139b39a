// Package testclock is a clock that a test sets, and the processes that it starts follow.
package testclock

import (
	"os"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"k8s.io/utils/clock"
)

// Variable is the environment variable that names a clock's file.
const Variable = "GRAFT_TEST_CLOCK"

// A Clock keeps its time in a file that is mapped into memory.
type Clock struct{ nanoseconds *atomic.Int64 }

// Open opens a clock's file, creating it if need be.
func Open(path string) (*Clock, error) {
	const size = 8
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // the mapping outlives it
	if err := file.Truncate(size); err != nil {
		return nil, err
	}
	shared, err := syscall.Mmap(int(file.Fd()), 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	return &Clock{(*atomic.Int64)(unsafe.Pointer(&shared[0]))}, nil //nolint:gosec // a page is aligned, and is never unmapped
}

// Follow returns the clock in a file or, given no file, the real one.
func Follow(path string) clock.PassiveClock {
	if path == "" {
		return clock.RealClock{}
	}
	c, err := Open(path)
	if err != nil {
		panic(err)
	}
	return c
}

// Now returns the clock's time.
func (c *Clock) Now() time.Time { return time.Unix(0, c.nanoseconds.Load()) }

// Since returns how far the clock is past a time.
func (c *Clock) Since(then time.Time) time.Duration { return c.Now().Sub(then) }

// Set sets the time, for every process.
func (c *Clock) Set(now time.Time) { c.nanoseconds.Store(now.UnixNano()) }
