package rig

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
)

// A Process is a program that a test has started.
type Process struct {
	Name string
	// PID is its process id.
	PID int

	t        T
	cmd      *exec.Cmd
	logFile  string
	exited   chan struct{}
	stopping atomic.Bool
}

// StartProcess starts a program. It is killed at the end, and the test fails if
// it has ended unasked or has reported a data race or a panic.
func StartProcess(t T, name string, env []string, program string, args ...string) *Process {
	p := &Process{Name: name, t: t, logFile: filepath.Join(TempDir(t), "log"), exited: make(chan struct{})}
	log := Try(os.Create(p.logFile)).Must(t)
	p.cmd = exec.CommandContext(context.WithoutCancel(t.Context()), program, args...)
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.Env = log, log, append(os.Environ(), append(env, "TMPDIR="+filepath.Dir(p.logFile))...)
	Must(t, p.cmd.Start())
	Must(t, log.Close())
	p.PID = p.cmd.Process.Pid
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // ProcessState has the result
	}()
	t.Cleanup(func() {
		if !p.Running() && !p.stopping.Load() {
			t.Errorf("%s ended unasked: %s", name, p.cmd.ProcessState)
		}
		p.Kill()
		for _, bug := range []string{"DATA RACE", "Panic while answering"} {
			if strings.Contains(p.Log(), bug) {
				t.Errorf("%s has logged: %s", name, bug)
			}
		}
		if t.Failed() {
			t.Logf("the log of %s:\n%s", name, p.Log())
		}
	})
	return p
}

// Running reports whether the process has yet to end.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Stop sends SIGTERM, and expects a clean end.
func (p *Process) Stop() {
	p.t.Helper()
	p.stopping.Store(true)
	Must(p.t, p.cmd.Process.Signal(syscall.SIGTERM))
	Await(p.t, p.Name+" to end", func() error { return Expect(!p.Running(), "it is running") })
	if !p.cmd.ProcessState.Success() {
		p.t.Errorf("%s ended with %s", p.Name, p.cmd.ProcessState)
	}
}

// Kill ends the process at once.
func (p *Process) Kill() {
	p.stopping.Store(true)
	_ = p.cmd.Process.Kill() // it may have ended
	<-p.exited
}

// Log returns what the process has written.
func (p *Process) Log() string { return string(Try(os.ReadFile(p.logFile)).Must(p.t)) }
