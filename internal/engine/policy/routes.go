package policy

import (
	"strings"
)

// The webhook server's paths.
const (
	// ChainPath is followed by a [Route].
	ChainPath = "/chain/"
	// MutatePath and ValidatePath are followed by a policy's name. They are for entries that a user writes.
	MutatePath   = "/mutate/"
	ValidatePath = "/validate/"
	CheckPath    = "/check-policy"
	ProbePath    = "/probe"
)

// A replica answers the dry run of graft status with warnings that start with these.
const (
	// ProbeAnswer is followed by the replica's name.
	ProbeAnswer = "answered by "
	// ProbeProblem is followed by a reason why it cannot run a policy.
	ProbeProblem = "problem: "
	// ProbeForbidden is followed by a permission that it lacks.
	ProbeForbidden = "forbidden: "
	// ProbeStuck is followed by the name of a Pod that does not reload its certificate, a space, and what it serves.
	ProbeStuck = "stuck: "
	// ProbeNote is followed by what hinders a policy, and does not stop it.
	ProbeNote = "note: "
	// ProbePending is followed by what it has yet to finish.
	ProbePending = "pending: "
	// ProbeUnsaved is followed by the reason why it cannot save the policies.
	ProbeUnsaved = "unsaved: "
)

// ProbeSubject is the annotation by which a dry run asks about the declaration of an adopted Service.
const ProbeSubject = "graft.sh/declaration"

// A Route is what the path of one of Graft's own entries says. It names no policy: any call runs them all.
type Route struct {
	// Phase is mutate or validate.
	Phase string
	// Silence is what the entry is meant to do if no answer comes.
	Silence Silence
	// Version is that of the set of policies that the entry was made from, and Entry a digest of what it takes.
	Version, Entry string
}

// Silence is a failurePolicy, as a path spells it.
type Silence string

// What silence can mean. Critical is like Allows, but a replica that is there must not let the request through unseen.
const (
	Refuses  Silence = "fail"
	Allows   Silence = "ignore"
	Critical Silence = "node-critical"
)

// Path is such as /chain/mutate/fail/7-9c1185a5c5/3fa9c1d2e4.
func (r Route) Path() string {
	return ChainPath + strings.Join([]string{r.Phase, string(r.Silence), r.Version, r.Entry}, "/")
}

// ParseRoute reads what [Route.Path] gives.
func ParseRoute(path string) (Route, bool) {
	const longest = 128
	rest, isChain := strings.CutPrefix(path, ChainPath)
	parts := strings.SplitN(rest, "/", 5)
	if !isChain || len(parts) != 4 || len(path) > longest {
		return Route{}, false
	}
	r := Route{parts[0], Silence(parts[1]), parts[2], parts[3]}
	return r, (r.Phase == "mutate" || r.Phase == "validate") && (r.Silence == Refuses || r.Silence == Allows || r.Silence == Critical)
}

// NamedBy returns the policy that a path of [MutatePath] or [ValidatePath] names, or else "".
func NamedBy(path string) string {
	for _, prefix := range [...]string{MutatePath, ValidatePath} {
		if name, ok := strings.CutPrefix(path, prefix); ok {
			return name
		}
	}
	return ""
}
