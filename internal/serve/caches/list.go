package caches

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"graft.sh/graft/internal/kube/resource"
)

// maxListed bounds the bytes of one list.
const maxListed = 8 << 20

var errLongList = fmt.Errorf("the list is larger than %d MiB; narrow the lookup, or list one namespace", maxListed>>20)

// List returns the objects of a lookup, in one namespace or, given "", in all. It never gives
// a part of them: a rule would take that for the whole.
func (c *Cluster) List(ctx context.Context, in resource.Selection, namespace string) ([]string, error) {
	s := c.lookupCache(in)
	if s == nil {
		return nil, fmt.Errorf("no policy in force reads %s", in)
	}
	b, err := s.find(ctx)
	switch {
	case err != nil:
		return nil, s.unlessOptional(err)
	case b.ClusterScoped:
		namespace = ""
	case len(rest.IsValidPathSegmentName(namespace)) > 0:
		return nil, nil
	}
	objects, whole := b.shelf.objectsIn(namespace)
	if !whole || b.feed.Err() != nil {
		return s.listLive(ctx, b, namespace, in.Holding)
	}
	objects = slices.DeleteFunc(objects, lacks(in.Holding))
	size := 0
	for _, object := range objects {
		size += len(object)
	}
	if size > maxListed {
		return nil, errLongList
	}
	return objects, nil
}

// lacks returns a test for the objects that cannot hold a string. It decodes nothing, so what other
// tenants have stored costs a review next to no time, and no memory.
func lacks(text string) func(object string) bool {
	quoted, _ := json.Marshal(text) // as the objects were; strings always marshal
	wanted := string(quoted)
	return func(object string) bool { return text != "" && !strings.Contains(object, wanted) }
}

// A list costs the API server as much as many reads of one object.
const readsPerList = 10

func (s *resourceCache) listLive(ctx context.Context, b *binding, namespace, holding string) ([]string, error) {
	key, isUnwanted := fmt.Sprintf("list %p %s %s", s, namespace, holding), lacks(holding)
	lines, err := s.cluster.flights.Do(ctx, ownFlight(ctx, key), readTimeout, func(ctx context.Context) (string, error) {
		if err := s.reads.wait(ctx, readsPerList); err != nil {
			return "", errors.New("the objects do not fit in the cache, and too many lists are being read at once")
		}
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		var lines strings.Builder // the JSON has no line breaks of its own
		options := s.watchOptions().Filter(metav1.ListOptions{})
		_, err := b.list(ctx, namespace, options, func(object metav1.Object) {
			if text := b.shelf.keep(object).json; ctx.Err() == nil && !isUnwanted(text) {
				lines.WriteString(text + "\n")
			}
			if lines.Len() > maxListed {
				cancel(errLongList)
			}
		})
		return lines.String(), cmp.Or(context.Cause(ctx), err)
	})
	if err != nil {
		return nil, err
	}
	return slices.Collect(strings.Lines(lines)), nil
}
