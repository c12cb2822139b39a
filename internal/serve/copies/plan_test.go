package copies

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/labels"
)

func TestOnlyWhatGraftMadeIsEverTouched(t *testing.T) {
	source, current := sighting{uid: "1", digest: [32]byte{1}}, sighting{uid: "2", digest: [32]byte{1}, madeFor: "a"}
	stale := sighting{uid: "2", madeFor: "a"}
	wanted, unwanted := demand{"a": {labels.Everything()}}, demand{"a": {labels.Nothing()}}
	for name, c := range map[string]struct {
		situation
		want verb
	}{
		"missing":                         {situation{demand: wanted, source: source}, write},
		"current":                         {situation{demand: wanted, source: source, found: current}, leave},
		"stale":                           {situation{demand: wanted, source: source, found: stale}, write},
		"as near as a write can bring it": {situation{demand: wanted, source: source, found: stale, settled: true}, leave},
		"stale and immutable":             {situation{demand: wanted, source: source, found: sighting{uid: "2", madeFor: "a", immutable: true}}, replace},
		"the user's":                      {situation{demand: wanted, source: source, found: sighting{uid: "2"}}, yield},
		"the user's, and not wanted":      {situation{demand: unwanted, source: source, found: sighting{uid: "2"}}, leave},
		"no longer matching":              {situation{demand: unwanted, found: current}, remove},
		"excluded":                        {situation{demand: wanted, excluded: true, source: source, found: current}, remove},
		"its source is gone":              {situation{demand: wanted, found: stale}, leave},
		"its policy is gone":              {situation{demand: demand{"b": {labels.Nothing()}}, source: source, found: current}, leave},
		"another policy takes it over":    {situation{demand: demand{"a": nil, "b": {labels.Everything()}}, source: source, found: current}, write},
		"a namespace on its way out":      {situation{demand: wanted, source: source, namespace: namespace{terminating: true}}, leave},
	} {
		if got, _ := c.decide(); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

func TestANewNamespaceGoesBeforeAThousandOthers(t *testing.T) {
	tasks := make([]task, 1000)
	tasks = append(tasks, task{situation: situation{namespace: namespace{name: "new", created: time.Unix(1, 0)}}})
	if first := firstBatch(tasks); len(first) != batch || first[0].namespace.name != "new" {
		t.Errorf("the batch has %d, and starts with %+v", len(first), first[0].namespace)
	}
}

func TestACopyThatKeepsBeingUndoneIsWrittenOnceAMinute(t *testing.T) {
	f, now, writes := &follower{attempts: map[string]attempt{}}, time.Unix(0, 0), 0
	s := situation{source: sighting{uid: "1", digest: [32]byte{1}}, found: sighting{uid: "2"}}
	for second := range 170 {
		now, s.found.version = now.Add(time.Second), strconv.Itoa(second)
		if a, isLatest := f.latest(s); !isLatest || !now.Before(a.retry) {
			f.note(s, s.found, nil, now)
			writes++
		}
	}
	if a, _ := f.latest(s); writes != maxRewrites+2 || !errors.Is(a.err, errUndone) {
		t.Errorf("got %d writes, and %v", writes, a.err)
	}
	s.source.digest[0]++
	if _, isLatest := f.latest(s); isLatest {
		t.Error("a changed source has to wait")
	}
}
