package rig

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A Balancer stands in for the kubelet's probes, the EndpointSlice controller
// and kube-proxy. Like kube-proxy it gives new connections to ready replicas,
// and leaves open ones where they are.
type Balancer struct {
	Port int
	// Firewall makes connections hang, and Detour sends them to another address.
	Firewall atomic.Bool
	Detour   atomic.Pointer[string]
	// Leisurely probes once a second, as the kubelet does, in place of ten times.
	Leisurely atomic.Bool
	// InitialDelay keeps a new replica unprobed, as the field of a readinessProbe does.
	InitialDelay atomic.Bool

	in        *Install
	turn      atomic.Int64
	mu        sync.Mutex
	replicas  []*Replica
	open      map[*link]bool
	published string
}

func newBalancer(in *Install) *Balancer {
	b := &Balancer{Port: FreePort(), in: in, open: map[*link]bool{}}
	listener := Try(Listen(b.Port)).Must(in.T)
	in.T.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go b.forward(conn)
		}
	}()
	go wait.UntilWithContext(in.T.Context(), b.probe, 100*time.Millisecond)
	return b
}

func (b *Balancer) add(r *Replica) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.replicas = append(b.replicas, r)
}

func (b *Balancer) all() []*Replica {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.replicas)
}

// Running returns the replicas that have not ended.
func (b *Balancer) Running() []*Replica {
	return slices.DeleteFunc(b.all(), func(r *Replica) bool { return !r.Running() })
}

// ExpectSteadyReadiness fails the test if a ready replica went unready unasked.
func (b *Balancer) ExpectSteadyReadiness() {
	for _, r := range b.all() {
		if r.lostReadiness.Load() {
			b.in.T.Errorf("%s lost its readiness", r.Name)
		}
	}
}

func (b *Balancer) probe(ctx context.Context) {
	if b.Leisurely.Load() {
		time.Sleep(900 * time.Millisecond)
	}
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: b.in.Home, Name: "graft", Labels: map[string]string{discoveryv1.LabelServiceName: "graft"},
		},
		AddressType: discoveryv1.AddressTypeIPv4,
	}
	state, ready := "", map[*Replica]bool{}
	for i, r := range b.all() {
		ready[r] = r.Running() && (r.ready.Load() || !b.InitialDelay.Load()) && r.Ready() == nil
		if r.Running() {
			isTerminating := r.stopping.Load()
			state += fmt.Sprintln(r.Name, ready[r], isTerminating)
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
				Addresses:  []string{fmt.Sprintf("192.0.2.%d", i+1)}, // never dialled
				Conditions: discoveryv1.EndpointConditions{Ready: new(ready[r]), Terminating: &isTerminating},
				TargetRef:  &corev1.ObjectReference{Kind: "Pod", Name: r.Name},
			})
		}
	}
	if state != b.published {
		err := b.in.Objects.Update(ctx, slice)
		if err != nil && client.IgnoreNotFound(err) == nil {
			err = b.in.Objects.Create(ctx, slice)
		}
		if err == nil {
			b.published = state
		}
	}
	for r, isReady := range ready {
		if r.ready.Swap(isReady) && !isReady && !r.stopping.Load() {
			r.lostReadiness.Store(true)
		}
	}
	b.in.Clock.step()
}

// CutConnections closes every open connection, so that the next are new.
func (b *Balancer) CutConnections() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for conn := range b.open {
		_ = conn.Close()
	}
}

func (b *Balancer) track(conn *link) (done func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.open[conn] = true
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.open, conn)
		_ = conn.Close()
	}
}

func (b *Balancer) forward(accepted net.Conn) {
	conn := &link{Conn: accepted}
	conn.spoke, conn.cancel = context.WithCancel(b.in.T.Context())
	defer conn.cancel()
	defer b.track(conn)()
	if b.Firewall.Load() {
		_, _ = io.Copy(io.Discard, conn)
		return
	}
	address := b.Detour.Load()
	if ready := slices.DeleteFunc(b.all(), func(r *Replica) bool { return !r.ready.Load() }); address == nil && len(ready) > 0 {
		chosen := ready[int(b.turn.Add(1))%len(ready)]
		address = new(chosen.Address(chosen.Port))
	}
	if address == nil {
		return
	}
	backend, err := new(net.Dialer).DialContext(b.in.T.Context(), "tcp", *address)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(backend, conn)
		_ = backend.Close()
	}()
	_, _ = io.Copy(conn, backend)
	conn.waitIfDelayed()
}

// Delay keeps what replicas send on the connections that are open now, even the news that they have
// closed them, from arriving until the caller has sent again. On a real network that is a matter of chance.
func (b *Balancer) Delay() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for l := range b.open {
		l.delayed.Store(true)
	}
}

// A link is a caller's connection.
type link struct {
	net.Conn
	delayed atomic.Bool
	// spoke ends when the caller has sent something, or hung up, during a delay.
	spoke  context.Context
	cancel func()
}

func (l *link) Read(p []byte) (int, error) {
	n, err := l.Conn.Read(p)
	if err != nil || l.delayed.Load() {
		l.cancel()
	}
	return n, err
}

func (l *link) Write(p []byte) (int, error) {
	l.waitIfDelayed()
	return l.Conn.Write(p)
}

func (l *link) waitIfDelayed() {
	if l.delayed.Load() {
		<-l.spoke.Done()
	}
}
