package copies

import (
	"slices"

	"graft.sh/graft/internal/serve/caches"
)

type verb int

const (
	leave verb = iota
	// yield is like leave, where a copy is wanted and someone else has its name.
	yield
	// await is like leave, where a copy has to go and a finalizer holds it.
	await
	// adopt takes over what has the marks of a copy and was stored by someone else, as from a backup.
	adopt
	write
	// replace removes a copy and makes it anew, where an update cannot bring it in line.
	replace
	remove
)

// A situation is all that decides what to do about one source in one namespace.
type situation struct {
	demand    demand
	namespace caches.Namespace
	wish      wish
	// source is the zero value if it cannot be copied.
	source, found sighting
	// withdrawn is set if the source is there, and lacks the label.
	withdrawn bool
	// settled is set if found differs from the source, and yet is what came of writing that. Someone has
	// added a key, or a webhook changes it.
	settled bool
}

// decide returns what to do and, if that is to store a copy, the policy that it is for.
func (s situation) decide() (_ verb, madeFor string) {
	wanting := s.wish.wanting
	isUnwanted := len(wanting) == 0 && !s.wish.open && s.demand.has(s.found.madeFor)
	isOurs := s.found.madeFor != "" || (s.found.marked && len(wanting) > 0)
	mustGo := isOurs && (s.withdrawn || isUnwanted)
	switch {
	case s.namespace.Terminating:
		return leave, ""
	case mustGo && s.found.terminating:
		return await, ""
	case mustGo:
		return remove, ""
	case len(wanting) == 0, !s.source.exists():
		return leave, "" // the copies of a policy or a source that is gone stay, since Pods use them
	case !s.found.exists():
		return write, wanting[0]
	case s.found.madeFor == "" && s.found.marked:
		return adopt, ""
	case s.found.madeFor == "":
		return yield, ""
	}
	if madeFor = s.found.madeFor; !slices.Contains(wanting, madeFor) {
		madeFor = wanting[0]
	}
	differs := s.found.digest != s.source.digest && !s.settled
	isFixed := s.found.immutable || s.found.secretType != s.source.secretType
	switch {
	case differs && isFixed && s.found.finalized:
		return await, ""
	case differs && isFixed:
		return replace, madeFor
	case differs, madeFor != s.found.madeFor:
		return write, madeFor
	default:
		return leave, ""
	}
}
