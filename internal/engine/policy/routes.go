package policy

import (
	"fmt"
	"strings"
)

// The webhook server's paths. Those that end in a slash take a policy's name.
const (
	MutatePath    = "/mutate/"
	ValidatePath  = "/validate/"
	WorkloadsPath = "/workloads/"
	CheckPath     = "/check-policy"
	ProbePath     = "/probe"
	// SharedPath is followed by what [Shared.Path] says.
	SharedPath = "/shared/"
	// These run every policy that fails closed, for the Pods that a node needs in order to work.
	NodeCriticalMutatePath   = "/node-critical/mutate"
	NodeCriticalValidatePath = "/node-critical/validate"
)

// A replica answers the dry run of graft status with warnings that start with these.
const (
	// ProbeAnswer is followed by the replica's name.
	ProbeAnswer = "answered by "
	// ProbeProblem is followed by a reason why it cannot run a policy.
	ProbeProblem = "problem: "
	// ProbeNote is followed by what hinders a policy, and does not stop it.
	ProbeNote = "note: "
	// ProbePending is followed by what it has yet to finish.
	ProbePending = "pending: "
	// ProbeUnsaved is followed by the reason why it cannot save the policies.
	ProbeUnsaved = "unsaved: "
)

// MaxShared is the most policies that one call runs.
const MaxShared = 32

// A Shared is one call that stands for the calls of several policies. Its path says all of this, so any
// replica can answer it, however the policies have been regrouped since.
type Shared struct {
	// Webhook is MutatePath, ValidatePath or WorkloadsPath.
	Webhook     string
	FailsClosed bool
	Policies    []string
}

// Path is such as /shared/mutate/fail/mirror/tracing.
func (s Shared) Path() string {
	failure := "ignore/"
	if s.FailsClosed {
		failure = "fail/"
	}
	return SharedPath + s.Webhook[1:] + failure + strings.Join(s.Policies, "/")
}

// ParseShared reads what [Shared.Path] gives.
func ParseShared(path string) (Shared, bool) {
	rest, isShared := strings.CutPrefix(path, SharedPath)
	if !isShared {
		return Shared{}, false
	}
	webhook, rest := SplitPath("/" + rest)
	failure, rest, _ := strings.Cut(rest, "/")
	s := Shared{Webhook: webhook, FailsClosed: failure == "fail", Policies: strings.SplitN(rest, "/", MaxShared+1)}
	return s, (s.FailsClosed || failure == "ignore") && rest != "" && len(s.Policies) <= MaxShared
}

// SplitPath splits the path of one policy's entry. For any other path it gives nothing.
func SplitPath(path string) (webhook, policy string) {
	for _, prefix := range [...]string{MutatePath, ValidatePath, WorkloadsPath} {
		if name, ok := strings.CutPrefix(path, prefix); ok {
			return prefix, name
		}
	}
	return "", ""
}

// CalledAt returns the names of the policies that a webhook path leads to.
func CalledAt(path string) []string {
	if shared, ok := ParseShared(path); ok {
		return shared.Policies
	}
	if webhook, name := SplitPath(path); webhook != "" {
		return []string{name}
	}
	return nil
}

// EntryName names the webhook entry for one of a policy's matches.
func EntryName(policy string, match int) string {
	return fmt.Sprintf("%s.match-%d.graft.sh", policy, match)
}
