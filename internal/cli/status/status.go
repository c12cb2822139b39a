// Package status checks an installation from outside, as an operator would.
package status

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"graft.sh/graft/internal/cli/installation"
	"graft.sh/graft/internal/control/target"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/serve/policystore"
)

// A Report is what was found. Its JSON is a public format.
type Report struct {
	OK     bool    `json:"ok"`
	Checks []Check `json:"checks"`

	Leaf     *Certificate  `json:"leaf,omitempty"`
	CAs      []Certificate `json:"cas"`
	Replicas []Replica     `json:"replicas"`
	Policies []Policy      `json:"policies"`
	Exports  []Export      `json:"exports,omitempty"`
}

// A Check is one part of the installation.
type Check struct {
	Name string `json:"name"`
	OK   bool   `json:"ok"`
	// Reason names the first problem in one word, such as NoEndpoints, for scripts to match.
	Reason  string   `json:"reason,omitempty"`
	Details []string `json:"details"`
}

// A Certificate is the leaf, or a CA in the bundle.
type Certificate struct {
	Fingerprint string    `json:"fingerprint"`
	NotAfter    time.Time `json:"notAfter"`
	// Current is set for the leaf that is served, and its CA.
	Current bool `json:"current"`
}

// A Replica is an endpoint of the Service.
type Replica struct {
	Name  string `json:"name"`
	Ready bool   `json:"ready"`
}

// A Policy is a policy in force.
type Policy struct {
	Name string `json:"name"`
	File string `json:"file"`
	// LastGood is set if the file has a later version that is not in force.
	LastGood bool `json:"lastGood"`
	// Mode is Enforce or Warn.
	Mode            string      `json:"mode"`
	EndedExemptions []Exemption `json:"endedExemptions,omitempty"`
}

// An Exemption is one of a policy's whose time is over.
type Exemption struct {
	Until  time.Time `json:"until"`
	Reason string    `json:"reason,omitempty"`
}

func (c *Check) notef(format string, args ...any) {
	c.Details = append(c.Details, fmt.Sprintf(format, args...))
}

func (c *Check) failf(reason, format string, args ...any) {
	c.notef(format, args...)
	if c.Reason == "" {
		c.Reason = reason
	}
}

// An inspection is one look at an installation.
type inspection struct {
	installation.Installation
	Report
	// targets are those that exist.
	targets []*target.Target
	dryRun  dryRunResult
	// hasEndpointsToCount is false if Graft is reached by a URL or an ExternalName Service. Those have
	// no endpoints, so finding none is not a problem.
	hasEndpointsToCount bool
}

// A part is one line of the report.
type part struct {
	name string
	run  func(context.Context, *Check) error
}

// inspect checks everything once. What cannot be read fails its check.
func inspect(ctx context.Context, found installation.Installation) *Report {
	in := &inspection{Installation: found, Report: Report{OK: true, CAs: []Certificate{}, Replicas: []Replica{}, Policies: []Policy{}}}
	parts := []part{{"registration", in.checkRegistration}, {"certificates", in.checkCertificates}, {"replicas", in.checkReplicas}}
	if in.Operator {
		parts = append(parts, part{"calls", in.checkCalls})
	} else {
		in.targets, _ = in.ReadTargets(ctx) // the first check says why not
		// These are read first, so that what the replica says is not about earlier ones.
		location := policystore.Location{Client: in.Client.CoreV1(), Namespace: in.Namespace, State: in.PolicyState}
		observed, unread := policystore.Observe(ctx, location)
		in.dryRun = in.sendDryRun(ctx, "")
		parts = append(parts, part{"policies", func(ctx context.Context, c *Check) error {
			if unread == nil {
				in.checkPolicies(ctx, c, observed)
			}
			return unread
		}}, part{"dry-run", in.checkDryRun})
		if declared, err := in.Declarations(ctx); len(declared) > 0 || err != nil {
			parts = append(parts, part{"adopted", func(ctx context.Context, c *Check) error {
				in.checkAdopted(ctx, c, declared)
				return err
			}})
		}
	}
	for _, part := range parts {
		check := Check{Name: part.name}
		if err := part.run(ctx, &check); err != nil {
			check.failf("Unreadable", "%v", err)
		}
		check.OK = check.Reason == ""
		in.Checks = append(in.Checks, check)
		in.OK = in.OK && check.OK
		if check.Reason == namespaceDeleted {
			break
		}
	}
	return &in.Report
}

// Run inspects an installation. With wait it goes on until every check passes or ctx ends, and returns
// the last report. It finds the installation anew each time, since that may have yet to start.
func Run(ctx context.Context, find func() (installation.Installation, error), wait bool) (report *Report, _ error) {
	for {
		found, err := find()
		if err != nil {
			return nil, err
		}
		// An inspection that ctx cut short reports only that. The one before it has the real problem.
		if next := inspect(ctx, found); report == nil || next.OK || ctx.Err() == nil {
			report = next
		}
		if !wait || report.OK {
			return report, nil
		}
		select {
		case <-ctx.Done():
			return report, nil
		case <-time.After(300 * time.Millisecond):
		}
	}
}

// entries returns the entries of all the targets.
func (in *inspection) entries() (all []webhookconfig.Entry) {
	for _, t := range in.targets {
		for _, slot := range t.Slots {
			all = append(all, slot.Entry)
		}
	}
	return all
}

func (in *inspection) checkRegistration(ctx context.Context, c *Check) (err error) {
	if in.targets, err = in.ReadTargets(ctx); err != nil {
		return err
	}
	if in.checkNamespace(ctx, c) {
		return nil
	}
	for _, ref := range in.Targets {
		switch i := slices.IndexFunc(in.targets, func(t *target.Target) bool { return t.Ref == ref }); {
		case i < 0:
			c.failf("Missing", "%s does not exist, and Graft never creates it; apply the manifests", ref)
		case len(in.targets[i].Slots) == 0 && ref.Kind == target.CRD:
			c.notef("%s has no conversion webhook, and so needs no caBundle", ref)
		case len(in.targets[i].Slots) == 0 && in.Operator:
			c.failf("Empty", "%s points to no webhook or Service, so it has no place for a caBundle", ref)
		case len(in.targets[i].Slots) == 0 && ref.Kind == target.Validating:
			c.failf("Empty", "%s has no entries: no replica has registered", ref)
		case ref.Kind == target.CRD || ref.Kind == target.APIService:
			c.notef("%s points to %s", ref, webhookconfig.Host(in.targets[i].Slots[0].Entry))
		default:
			c.notef("%s has %s", ref, count(len(in.targets[i].Slots), "entry", "entries"))
		}
	}
	return nil
}

func count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}

// WriteText writes the report for people.
func (r *Report) WriteText(out io.Writer) error {
	var text strings.Builder
	for _, check := range r.Checks {
		verdict := "ok"
		if !check.OK {
			verdict = "FAIL"
		}
		fmt.Fprintf(&text, "%-4s  %-12s  %s\n", verdict, check.Name, strings.Join(check.Details, "\n"+strings.Repeat(" ", 20)))
	}
	_, err := io.WriteString(out, text.String())
	return err
}
