package mutate

import (
	"fmt"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
)

// Lookup reads each object once for a request, found or not.
func (r *run) Lookup(of resource.Name, namespace, name string) (*jsontree.Node, error) {
	seen, key := r.lookupsSoFar(), objectName{of, namespace, name}
	answer, known := seen.answers[key]
	if known {
		return answer.object, answer.err
	}
	if seen.missing > maxMissing {
		return nil, errTooManyMissing
	}
	if seen.bytes > maxLookedUp {
		return nil, hostError{fmt.Errorf("one request may look up at most %d MiB of objects", maxLookedUp>>20)}
	}
	text, err := r.cluster.Get(r.ctx, of, namespace, name)
	answer.object, answer.err = parseAnswer(text, err)
	seen.bytes += len(text)
	if text == "" {
		seen.missing++
	}
	if seen.missing > maxMissing {
		answer.err = errTooManyMissing
	}
	seen.answers[key] = answer
	return answer.object, answer.err
}

// Each missing object costs a request to the API server, and each that is found is held until the review ends.
const (
	maxMissing  = 100
	maxLookedUp = 8 << 20
)

var errTooManyMissing = hostError{fmt.Errorf("one request may look up at most %d objects that do not exist", maxMissing)}

// lookups are what one request has looked up.
type lookups struct {
	answers        map[objectName]lookedUp
	missing, bytes int
}

type objectName struct {
	of              resource.Name
	namespace, name string
}

type lookedUp struct {
	object *jsontree.Node
	err    error
}

func (r *run) lookupsSoFar() *lookups {
	if r.lookups == nil {
		r.lookups = &lookups{answers: map[objectName]lookedUp{}}
	}
	return r.lookups
}
