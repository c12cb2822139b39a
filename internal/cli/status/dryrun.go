package status

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/apimachinery/pkg/types"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine/policy"
)

type dryRunResult struct {
	err        error
	took       time.Duration
	answeredBy string
	// The rest is what the replica has to say of the policies.
	problems, notes, forbidden, stuck []string
	unsaved, pending                  string
}

// sendDryRun makes the API server call Graft. It applies, as a dry run, an object with a label that only the entry at
// [policy.ProbePath] selects. The replica replies in warnings. Unlike a POST, an apply can be granted for one name.
func (in *inspection) sendDryRun(ctx context.Context, declaration string) dryRunResult {
	const object = `{"apiVersion":"v1","metadata":{"name":"graft-probe","labels":{%q:"true"},"annotations":{%q:%q}},%s}`
	plural, rest := "events", fmt.Sprintf(`"kind":"Event","involvedObject":{"kind":"Service","namespace":%q}`, in.Namespace)
	if entry := in.probeEntry(); entry != nil && len(entry.Rules) > 0 && slices.Contains(entry.Rules[0].Resources, "configmaps") {
		plural, rest = "configmaps", `"kind":"ConfigMap"` // a user's own entry may be for those
	}
	start := time.Now()
	response := in.Client.CoreV1().RESTClient().Patch(types.ApplyPatchType).Namespace(in.Namespace).Resource(plural).Name("graft-probe").
		Param("dryRun", metav1.DryRunAll).Param("fieldManager", "graft").
		Body(fmt.Appendf(nil, object, policy.ProbeLabel, policy.ProbeSubject, declaration, rest)).
		MaxRetries(0).Do(ctx)
	result := dryRunResult{err: response.Error(), took: time.Since(start)}
	for _, warning := range response.Warnings() {
		if replica, ok := strings.CutPrefix(warning.Text, policy.ProbeAnswer); ok {
			result.answeredBy = replica
		} else if problem, ok := strings.CutPrefix(warning.Text, policy.ProbeProblem); ok {
			result.problems = append(result.problems, problem)
		} else if lack, ok := strings.CutPrefix(warning.Text, policy.ProbeForbidden); ok {
			result.forbidden = append(result.forbidden, lack)
		} else if pod, ok := strings.CutPrefix(warning.Text, policy.ProbeStuck); ok {
			result.stuck = append(result.stuck, pod)
		} else if note, ok := strings.CutPrefix(warning.Text, policy.ProbeNote); ok {
			result.notes = append(result.notes, note)
		} else if reason, ok := strings.CutPrefix(warning.Text, policy.ProbeUnsaved); ok {
			result.unsaved = reason
		} else if work, ok := strings.CutPrefix(warning.Text, policy.ProbePending); ok {
			result.pending = work
		}
	}
	return result
}

func (in *inspection) probeEntry() *webhookconfig.Entry {
	for _, entry := range in.entries() {
		if webhookconfig.Path(entry) == policy.ProbePath {
			return &entry
		}
	}
	return nil
}

// A diagnosis explains a failed call. It applies if the API server's error contains any of its signs.
type diagnosis struct {
	reason string
	signs  []string
	advice string
}

var (
	noEndpoints = diagnosis{"NoEndpoints", []string{"no endpoints available", "connection refused"},
		"nothing is listening behind the Service: no replica is ready, or the Service's port is wrong"}
	timeout = diagnosis{"Timeout", []string{"deadline exceeded", "i/o timeout", "Client.Timeout", "handshake timeout", "no route to host"},
		"the API server's call timed out; let the control plane reach the webhook's port, in the firewall and in any NetworkPolicy"}

	diagnoses = []diagnosis{
		{"WrongName", []string{"certificate is valid for", "not valid for any names", "doesn't contain any IP SANs"},
			"the served certificate lacks the name that the API server dials; " +
				"check --service, --namespace and --url, or the external certificate's names"},
		{"UnknownAuthority", []string{"unknown authority", "unable to load root certificates"},
			"the caBundle does not hold the CA of the served certificate; " +
				"something else is writing the bundle, or answering at that address"},
		{"Expired", []string{"expired or is not yet valid"}, "the served certificate is out of date by the API server's clock"},
		{"ClientCertificate", []string{"certificate required", "tls: bad certificate", "tls: unknown certificate authority"},
			"Graft refused the API server's client certificate; check --client-ca and the API server's admission kubeconfig"},
		noEndpoints, // before NoService, whose sign is in this message too
		{"NoService", []string{`service "`, "no such host"}, "the entry points to a Service or host that does not exist"},
		timeout,
	}
)

func (in *inspection) checkDryRun(_ context.Context, c *Check) error {
	probe := in.probeEntry()
	switch result := in.dryRun; {
	case result.err != nil && !failedCalling(result.err, in.entries()):
		c.failf("Refused", "the dry run was refused before it reached Graft: %v", result.err)
	case result.err != nil:
		found := diagnose(result.err.Error())
		// Some Service proxies drop packets when there is no endpoint, which looks like a timeout.
		if found.reason == timeout.reason && in.hasEndpointsToCount && in.readyReplicas() == 0 {
			found = noEndpoints
		}
		c.failf(found.reason, "%s", found.advice)
		c.notef("%v", result.err)
	case probe == nil:
		c.failf("NoProbeEntry", "no entry has the path %s, so the path cannot be proven; with --inject-only, add one", policy.ProbePath)
	case !webhookconfig.FailsClosed(probe):
		c.failf("Pending", "the entries are held at Ignore until the Service has had a ready endpoint for a few seconds")
	case result.answeredBy == "":
		c.failf("Pending", "the API server did not call Graft; it may not have seen the entries yet")
	default:
		c.notef("the API server reached %s, in %s", result.answeredBy, result.took.Round(time.Millisecond))
	}
	return nil
}

// failedCalling reports whether it was a call to Graft that failed, and not to some other webhook.
func failedCalling(err error, own []webhookconfig.Entry) bool {
	_, rest, failed := strings.Cut(err.Error(), `failed calling webhook "`)
	name, _, _ := strings.Cut(rest, `"`)
	isOwn := slices.ContainsFunc(own, func(entry webhookconfig.Entry) bool { return entry.Name == name })
	return failed && (isOwn || strings.HasSuffix(name, ".graft.sh"))
}

func diagnose(message string) diagnosis {
	for _, d := range diagnoses {
		if slices.ContainsFunc(d.signs, func(sign string) bool { return strings.Contains(message, sign) }) {
			return d
		}
	}
	return diagnosis{reason: "CallFailed", advice: "the API server's call to Graft failed"}
}
