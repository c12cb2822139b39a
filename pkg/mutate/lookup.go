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
	switch {
	case seen.missing == maxMissing:
		return nil, hostError{fmt.Errorf("one request may look up at most %d objects that do not exist", maxMissing)}
	case seen.bytes > maxLookedUp:
		return nil, hostError{fmt.Errorf("one request may look up at most %d MiB of objects", maxLookedUp>>20)}
	}
	text, err := r.cluster.Get(r.ctx, of, namespace, name)
	answer.object, answer.err = parseAnswer(text, err)
	seen.answers[key] = answer
	seen.bytes += len(text)
	if text == "" {
		seen.missing++
	}
	return answer.object, answer.err
}

// Each missing object costs a request to the API server, and each that is found is held until the review ends.
const (
	maxMissing  = 100
	maxLookedUp = 8 << 20
)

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
