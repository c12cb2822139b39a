package rig

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
)

// Main runs body as a test would be run, cleanups included, and returns an exit code.
func Main(body func(T)) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	p := &program{ctx: ctx}
	// Each part has a goroutine of its own, for Fatalf to end.
	var part sync.WaitGroup
	part.Go(func() { body(p) })
	part.Wait()
	stop()
	for len(p.cleanups) > 0 {
		last := p.cleanups[len(p.cleanups)-1]
		p.cleanups = p.cleanups[:len(p.cleanups)-1]
		part.Go(last)
		part.Wait()
	}
	if p.Failed() {
		return 1
	}
	return 0
}

// RunTests is for a TestMain. It runs the tests after setUp, and returns an exit code.
func RunTests(tests interface{ Run() int }, setUp func(T)) int {
	code := 0
	failed := Main(func(t T) {
		setUp(t)
		code = tests.Run()
	})
	return max(code, failed)
}

type program struct {
	ctx      context.Context
	failed   atomic.Bool
	cleanups []func()
}

func (p *program) Helper()                         {}
func (p *program) Failed() bool                    { return p.failed.Load() }
func (p *program) Context() context.Context        { return p.ctx }
func (p *program) Cleanup(cleanup func())          { p.cleanups = append(p.cleanups, cleanup) }
func (p *program) Logf(format string, args ...any) { fmt.Printf(format+"\n", args...) }

func (p *program) Errorf(format string, args ...any) {
	p.failed.Store(true)
	fmt.Fprintf(os.Stderr, "FAILED: "+format+"\n", args...)
}

func (p *program) Fatalf(format string, args ...any) {
	p.Errorf(format, args...)
	runtime.Goexit()
}
