// Package rig runs the real binary against a real API server, for the tests,
// the demo and the benchmark.
//
// There is no kubelet and no kube-proxy. Replicas are local processes under the
// RBAC of config/default, and the Service is an ExternalName that leads to a
// small balancer. So the API server still calls Graft by its Service's name and
// verifies it against Graft's own CA.
package rig

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// T is the part of testing.TB that the rig needs. [Main] has one for programs.
type T interface {
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
	Context() context.Context
}

// Must ends the test if err is not nil.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// A Result is a value or an error.
type Result[V any] struct {
	value V
	err   error
}

// Try wraps a call, as in Try(os.ReadFile(name)).Must(t).
func Try[V any](value V, err error) Result[V] { return Result[V]{value, err} }

// Must returns the value, or ends the test.
func (r Result[V]) Must(t T) V {
	t.Helper()
	Must(t, r.err)
	return r.value
}

// Await waits for check to pass. The limit is there only to end a broken test.
func Await(t T, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(3 * time.Minute)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) || t.Context().Err() != nil {
			t.Fatalf("gave up waiting for %s: %v", what, err)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// Expect returns an error unless a condition holds. It is for [Await].
func Expect(condition bool, format string, args ...any) error {
	if condition {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// ExpectText returns an error unless text holds every part.
func ExpectText(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("expected %q in: %.6000s", part, text)
		}
	}
	return nil
}

// Path returns the absolute path of a file in the repository.
func Path(t T, name string) string {
	dir := Try(os.Getwd()).Must(t)
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return filepath.Join(dir, name)
		}
	}
	t.Fatalf("run this inside the repository")
	return ""
}

// Read returns the text of a file in the repository.
func Read(t T, name string) string { return string(Try(os.ReadFile(Path(t, name))).Must(t)) }

// TempDir returns a folder that is removed at the end.
func TempDir(t T) string {
	dir := Try(os.MkdirTemp("", "graft-test-")).Must(t)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// TempFile writes a file that is removed at the end, and returns its path.
func TempFile(t T, name, text string) string {
	path := filepath.Join(TempDir(t), name)
	Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// Run runs a program in the repository's root. It returns what the program
// wrote to standard output, and an error that holds the rest.
func Run(t T, program string, args ...string) (string, error) {
	// Cleanups run programs too, after the test's context has ended.
	cmd := exec.CommandContext(context.WithoutCancel(t.Context()), program, args...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stderr = Path(t, "."), &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s%s", filepath.Base(program), strings.Join(args, " "), err, out, &stderr)
	}
	return string(out), err
}

// Build builds a program, with the race detector if this one has it.
func Build(t T, pkg string, tags ...string) string {
	binary := filepath.Join(TempDir(t), filepath.Base(pkg))
	Try(Run(t, "go", "build", fmt.Sprintf("-race=%t", raceEnabled()), "-tags", strings.Join(tags, ","), "-o", binary, pkg)).Must(t)
	return binary
}

func raceEnabled() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

var lastPort atomic.Int32

// FreePort returns an unused port. It lies below the range that the kernel gives
// to outgoing connections, so that none of those can take it first.
func FreePort() int {
	const first, count = 12000, 20000
	lastPort.CompareAndSwap(0, rand.Int32N(count))
	// A process that is forked meanwhile would hold the listener open for a moment longer.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	for {
		port := first + int(lastPort.Add(1))%count
		if listener, err := Listen(port); err == nil && listener.Close() == nil {
			return port
		}
	}
}

// Listen listens on a loopback port.
func Listen(port int) (net.Listener, error) {
	return new(net.ListenConfig).Listen(context.Background(), "tcp", fmt.Sprintf("127.0.0.1:%d", port))
}
