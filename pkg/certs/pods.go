package certs

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"graft.sh/graft/internal/control/endpoints"
	"graft.sh/graft/internal/trust"
)

// A survey is what a Publisher's Pods were seen to serve.
type survey struct {
	at      time.Time
	servers []endpoints.Server
	// leaf is the one that was published then, and since is when that was first seen.
	leaf  string
	since time.Time
}

// A Pod is an endpoint of an adopted Service.
type Pod struct {
	Name string
	// Leaf is what it serves for the Service's name. It is nil if that could not be found out.
	Leaf *x509.Certificate
	// IsBehind is set if that is not the published one, and IsStuck if the kubelet has long had time to bring it.
	IsBehind, IsStuck bool
}

// reloadTime is three minutes by default. The kubelet takes a minute and a half to renew a mounted Secret.
func (o Options) reloadTime() time.Duration { return 6 * o.Settle }

func (p *Publisher) leaf() string {
	if serving := p.keeper.serving.Load(); serving != nil {
		return serving.Fingerprint
	}
	return ""
}

// shouldSurvey leaves the Pods in peace while all serve the published leaf.
func (p *Publisher) shouldSurvey() bool {
	o, last := p.keeper.options, p.seen.Load()
	interval := o.Grace
	if slices.ContainsFunc(p.podsOf(last), func(pod Pod) bool { return pod.IsBehind }) {
		interval = min(o.Settle, interval)
	}
	return last.leaf != p.leaf() || o.Clock.Since(last.at) >= interval
}

func (p *Publisher) survey(ctx context.Context) (*survey, error) {
	o, last := p.keeper.options, p.seen.Load()
	next := &survey{at: o.Clock.Now(), leaf: p.leaf(), since: last.since}
	if next.leaf != last.leaf {
		next.since = next.at
	}
	var err error
	if next.servers, err = endpoints.Survey(ctx, p.private.client, p.Namespace, o.Service); err == nil {
		p.seen.Store(next)
	}
	return next, err
}

// podsOf leaves out a Pod that is not ready and serves nothing.
func (p *Publisher) podsOf(s *survey) (pods []Pod) {
	o := p.keeper.options
	for _, server := range s.servers {
		pod := Pod{Name: server.Name}
		for _, chain := range server.Chains {
			if trust.Lacks(chain[0], o.Names...) == "" && (pod.Leaf == nil || trust.Fingerprint(chain[0]) != s.leaf) {
				pod.Leaf = chain[0]
			}
		}
		pod.IsBehind = pod.Leaf != nil && trust.Fingerprint(pod.Leaf) != s.leaf
		pod.IsStuck = pod.IsBehind && s.at.Sub(s.since) >= o.reloadTime()
		if server.Ready || pod.Leaf != nil {
			pods = append(pods, pod)
		}
	}
	return pods
}

// A Standing is how a Publisher fares.
type Standing struct {
	// Leaf is the published one, or nil.
	Leaf *trust.Leaf
	Pods []Pod
	// Failure is that of the latest step. Waiting says why the API server may not trust the Pods yet, or a later leaf is held back.
	Failure error
	Waiting string
	Notes   []string
}

// Survey asks the Pods afresh, and returns the Standing.
func (p *Publisher) Survey(ctx context.Context) Standing {
	_, err := p.survey(ctx)
	standing := p.Standing()
	standing.Failure = cmp.Or(standing.Failure, err)
	return standing
}

// Standing makes no call.
func (p *Publisher) Standing() Standing {
	k := p.keeper
	s := Standing{Pods: p.podsOf(p.seen.Load()), Failure: *k.failure.Load()}
	r, serving := k.last.Load(), k.serving.Load()
	if r == nil {
		return s
	}
	switch offered := r.secret.pair; {
	case serving == nil || offered == nil || !serving.SameAs(&offered.Leaf):
		s.Waiting = k.explainWait(r, k.options.Clock.Now())
	case !r.view.Trusts(serving.CA.Fingerprint):
		s.Waiting = "its CA is not in every caBundle yet"
	}
	if serving != nil {
		s.Leaf = &serving.Leaf
	}
	if p.contested.Load() {
		s.Notes = append(s.Notes, p.otherIssuer())
	}
	for _, t := range r.targets {
		if t.isMissing() {
			s.Failure = cmp.Or(s.Failure, fmt.Errorf("%s does not exist", t.Ref))
		}
	}
	return s
}

// podPeers are a Publisher's Pods, as its Keeper's peers.
type podPeers struct{ *Publisher }

func (podPeers) Err() error         { return nil }
func (podPeers) IncludesThis() bool { return false }

func (p podPeers) MayBeReady() bool {
	return slices.ContainsFunc(p.seen.Load().servers, func(server endpoints.Server) bool { return server.Ready })
}

func (p podPeers) Serving(ctx context.Context, cas []trust.CA, now time.Time) (fingerprints []string, unasked bool) {
	s, err := p.survey(ctx)
	for _, server := range s.servers {
		fingerprints = append(fingerprints, servedBy(server, cas, now)...)
	}
	pods := p.podsOf(s)
	return fingerprints, err != nil || len(pods) == 0 || slices.ContainsFunc(pods, func(pod Pod) bool { return pod.Leaf == nil })
}
