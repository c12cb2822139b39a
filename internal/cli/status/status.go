// Package status checks an installation from outside, as an operator would.
package status

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"

	"graft.sh/graft/internal/control/webhookconfig"
)

// A Target is an installation.
type Target struct {
	Client                                     kubernetes.Interface
	Namespace, Service, Secret, Configurations string
	CAState, PolicyState                       string
}

// A Report is what was found. Its JSON is a public format.
type Report struct {
	OK     bool    `json:"ok"`
	Checks []Check `json:"checks"`

	Leaf     *Certificate  `json:"leaf,omitempty"`
	CAs      []Certificate `json:"cas"`
	Replicas []Replica     `json:"replicas"`
	Policies []Policy      `json:"policies"`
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
	// Current is set for the leaf and the CA that are in the Secret now.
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

// An inspection is one look at a Target.
type inspection struct {
	Target
	Report
	configs []*webhookconfig.Config
	dryRun  dryRunResult
	// hasEndpointsToCount is false if Graft is reached by a URL or an ExternalName Service. Those have
	// no endpoints, so finding none is not a problem.
	hasEndpointsToCount bool
}

// Inspect checks everything once. What cannot be read fails its check.
func Inspect(ctx context.Context, target Target) *Report {
	in := &inspection{Target: target, Report: Report{OK: true, CAs: []Certificate{}, Replicas: []Replica{}, Policies: []Policy{}}}
	in.dryRun = in.sendDryRun(ctx)
	for _, part := range []struct {
		name string
		run  func(context.Context, *Check) error
	}{
		{"registration", in.checkRegistration},
		{"certificates", in.checkCertificates},
		{"replicas", in.checkReplicas},
		{"policies", in.checkPolicies},
		{"dry-run", in.checkDryRun},
	} {
		check := Check{Name: part.name}
		if err := part.run(ctx, &check); err != nil {
			check.failf("Unreadable", "%v", err)
		}
		check.OK = check.Reason == ""
		in.Checks = append(in.Checks, check)
		in.OK = in.OK && check.OK
	}
	return &in.Report
}

// Wait inspects the target until every check passes or ctx ends, and returns the last report.
func Wait(ctx context.Context, target Target) *Report {
	report := Inspect(ctx, target)
	for !report.OK && ctx.Err() == nil {
		time.Sleep(300 * time.Millisecond)
		next := Inspect(ctx, target)
		// An inspection that ctx cut short reports only that. The one before it has the real problem.
		if next.OK || ctx.Err() == nil {
			report = next
		}
	}
	return report
}

// entries returns the entries of both configurations.
func (in *inspection) entries() (all []webhookconfig.Entry) {
	for _, config := range in.configs {
		all = append(all, config.Entries...)
	}
	return all
}

func (in *inspection) checkRegistration(ctx context.Context, c *Check) (err error) {
	refs := webhookconfig.Pair(in.Configurations)
	if in.configs, err = webhookconfig.Read(ctx, in.Client, refs); err != nil {
		return err
	}
	for _, ref := range refs {
		switch i := slices.IndexFunc(in.configs, func(config *webhookconfig.Config) bool { return config.Ref() == ref }); {
		case i < 0:
			c.failf("Missing", "%s does not exist, and Graft never creates it; apply the manifests", ref)
		case ref.Kind == webhookconfig.Validating && len(in.configs[i].Entries) == 0:
			c.failf("Empty", "%s has no entries: no replica has registered", ref)
		default:
			c.notef("%s has %s", ref, count(len(in.configs[i].Entries), "entry", "entries"))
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
