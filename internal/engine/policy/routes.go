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

// CalledAt returns the name of the policy that a webhook path leads to.
func CalledAt(path string) (name string, ok bool) {
	for _, prefix := range [...]string{MutatePath, ValidatePath, WorkloadsPath} {
		if name, ok := strings.CutPrefix(path, prefix); ok {
			return name, true
		}
	}
	return "", false
}

// EntryName names the webhook entry for one of a policy's matches.
func EntryName(policy string, match int) string {
	return fmt.Sprintf("%s.match-%d.graft.sh", policy, match)
}
