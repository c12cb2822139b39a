//go:build !race

package policystore

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/serve/registration"
)

// sized reads "a3 b4" as two files: policy a, with three items in its match, and policy b with four.
func sized(text string) (files []File) {
	for _, word := range strings.Fields(text) {
		matches := strings.Repeat("{resources: [pods]},", int(word[1]-'0'))
		files = append(files, File{word[:1], "p", fmt.Sprintf("{apiVersion: graft.sh/v1, kind: Policy, name: %s, match: [%s], rules: [{name: r, set: {}}]}", word[:1], matches)})
	}
	return files
}

func TestAPolicyThatDoesNotFitNeverDisplacesAnother(t *testing.T) {
	room := NewCompiler(Room{Memory: 1 << 30, Entries: func(specs []*policy.Spec) (size int) {
		for _, p := range specs {
			size += len(p.Match) * registration.MaxBytes / 10
		}
		return size
	}}).room
	for name, c := range map[string]struct{ saved, files, want string }{
		"all fit":                               {"", "a5 b5", "a5 b5"},
		"a small one fits after a large one":    {"", "a5 b6 c5", "a5 c5"},
		"a new one waits, whatever its name":    {"z8", "a3 z8", "z8"},
		"an edit that grows leaves the last":    {"a4 b4", "a7 b4", "a4 b4"},
		"a deletion makes room":                 {"a4 b4", "a7", "a7"},
		"so does an edit that shrinks":          {"a4 b4", "a7 b3", "a7 b3"},
		"what an earlier release let in, stays": {"a9 b9", "a9 b8 c1", "a9 b8"},
	} {
		saved := map[string]File{}
		for _, file := range sized(c.saved) {
			saved[file.ConfigMap] = file
		}
		r := room.resolve(sized(c.files), savedState{policies: saved}, loaderFor(t, room, saved, sized(c.files)...), canRun)
		var got []string
		for _, name := range slices.Sorted(maps.Keys(r.InForce)) {
			got = append(got, fmt.Sprint(name, len(r.InForce[name].Policy.Match)))
		}
		if strings.Join(got, " ") != c.want || (len(r.Problems) == 0) != (c.want == c.files) {
			t.Errorf("%s: in force are %v, with the problems %v", name, got, r.Problems)
		}
	}
}

// costly is a rule that takes about 20 KiB. Its number makes another version of it.
func costly(version int) string {
	return fmt.Sprintf(`{name: r, require: 'object.a == %d || object.b == "%s"'}`, version, strings.Repeat("b", 290))
}

// expect checks how many policies are in force, and what the only problem says.
func (d *decision) expect(t *testing.T, inForce int, problem string) *decision {
	t.Helper()
	problems := fmt.Sprint(d.Problems)
	if len(d.InForce) != inForce || (problem == "") != (d.Problems == nil) || !strings.Contains(problems, problem) {
		t.Fatalf("%d policies are in force, with the problems %.400s; want %d and %q", len(d.InForce), problems, inForce, problem)
	}
	return d
}

func TestPoliciesKeepWithinTheirMemory(t *testing.T) {
	room := Room{Memory: 3 << 20, Spare: 3 << 19}
	r := newTestReplica(room)
	step := func(files ...File) *decision {
		t.Helper()
		d := r.mustDecide(t, r.last.state, files...)
		if d.memory > room.Memory+room.Spare {
			t.Fatalf("the policies take up %d bytes", d.memory)
		}
		return d
	}
	a, b := many("a", 45, costly(1)), many("b", 45, costly(1))
	step(a, b).expect(t, 90, "")
	step(many("c", 45, costly(1)), a, b).expect(t, 90, "c/p cannot_run c/p: the policies together would take more than their 3 MiB")
	// The one that does not fit keeps no other from being edited, added or moved.
	c, small := many("c", 45, costly(1)), many("d", 2, costly(1))
	a, b.ConfigMap = many("a", 45, costly(2)), "moved"
	step(c, a, b, small).expect(t, 92, "c/p")
	if r.last.InForce["a-1"].LastGood || r.last.InForce["b-1"].ConfigMap != "moved" {
		t.Fatal("a change did not take effect")
	}
	// A second edit must wait until the first version has been let go.
	a = many("a", 45, costly(3))
	step(a, b).expect(t, 90, "until earlier versions are let go")
	r.now = r.now.Add(2 * Overlap)
	step(a, b)
	step(a, b).expect(t, 90, "")
}

func TestAReplicaWithLessMemoryStartsButDisplacesNoOther(t *testing.T) {
	file := many("a", 100, costly(1))
	saved := newTestReplica(roomy).mustDecide(t, savedState{}, file).state
	for _, othersReady := range []bool{true, false} {
		r := newTestReplica(Room{Memory: 1 << 20})
		r.othersReady = func() bool { return othersReady }
		d := r.mustDecide(t, saved, file)
		if d.complete == othersReady || !d.stored || len(d.InForce) == 0 || len(d.InForce) == 100 || d.Problems == nil {
			t.Errorf("with others ready %t: complete is %t, stored is %t, and %d are in force", othersReady, d.complete, d.stored, len(d.InForce))
		}
	}
}

// noisy returns a file with a comment that cannot be compressed.
func noisy(configMap string, bytes int) File {
	noise, file := make([]byte, bytes*3/4), many(configMap, 1, labelRule)
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(configMap))).Read(noise)
	file.Text += "# " + base64.StdEncoding.EncodeToString(noise)
	return file
}

func TestTheSavedStateAlwaysFitsInAConfigMap(t *testing.T) {
	r := newTestReplica(roomy)
	step := func(files ...File) *decision {
		t.Helper()
		d := r.mustDecide(t, r.last.state, files...)
		if data := writeSaved(&corev1.ConfigMap{}, d.state).BinaryData; len(data[policiesKey])+len(data[deletedKey]) > corev1.MaxSecretSize {
			t.Fatal("the state is above 1 MiB")
		}
		return d
	}
	a, b, small := noisy("a", 700_000), noisy("b", 700_000), many("c", 1, labelRule)
	step(b).expect(t, 1, "")
	step(a, b, small).expect(t, 2, "a/p: the saved state, a ConfigMap of at most 1 MiB")
	step(a, small).expect(t, 1, "until earlier versions are let go")
	for range 3 {
		r.now = r.now.Add(time.Minute)
		step(a, small)
	}
	r.last.expect(t, 2, "")
}

func TestOfTooMuchTextTheLargestConfigMapsAreLeftUnread(t *testing.T) {
	var s sources
	for i, size := range []int{1_000_000, 100, 1_000_001, 1_000_002, 1_000_003, 999_999, 100} {
		s.add(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(i)}, Data: map[string]string{"p": strings.Repeat("#", size)}})
	}
	if got := fmt.Sprint(s.files()); got != "[0/p 1/p 2/p 3/p 4/* 5/p 6/p]" {
		t.Errorf("the files are %s", got)
	}
}

func TestAFileWithTooManyEntriesTakesNoRoomFromOthers(t *testing.T) {
	r := newTestReplica(Room{Memory: 1 << 30, Entries: func(specs []*policy.Spec) int { return len(specs) * registration.MaxBytes / 10 }})
	if d := r.mustDecide(t, savedState{}, many("a", 11, labelRule), many("b", 10, labelRule)).expect(t, 10, "a/p: the webhook entries"); len(d.Problems) != 1 {
		t.Errorf("the problems are %v", d.Problems)
	}
}

func TestAFileWithTooManyEntriesIsMeasuredOnlyOnce(t *testing.T) {
	measured := 0
	r := newTestReplica(Room{Memory: 1 << 30, Entries: func(specs []*policy.Spec) int {
		measured++
		return len(specs) * registration.MaxBytes / 10
	}})
	files := []File{many("a", 11, labelRule), many("b", 1, labelRule)}
	saved := r.mustDecide(t, r.mustDecide(t, savedState{}, files...).state, files...).state
	before := measured
	if r.mustDecide(t, saved, files...).expect(t, 1, "a/p: the webhook entries"); measured != before {
		t.Errorf("a step with nothing new laid the entries out %d times", measured-before)
	}
}

// syncingCaches are warm for only some policies.
type syncingCaches struct{ warmCaches }

func (syncingCaches) Check(p *policy.Spec) error {
	if strings.HasSuffix(p.Name, "1") {
		return watch.ErrSyncing
	}
	return nil
}

func TestNoPartOfAFileWithTooManyEntriesGetsInWhileTheRestWaitsForACache(t *testing.T) {
	r := newTestReplica(Room{Memory: 1 << 30, Entries: func(specs []*policy.Spec) int { return len(specs) * registration.MaxBytes / 10 }})
	r.caches = syncingCaches{}
	r.mustDecide(t, savedState{}, many("a", 11, labelRule)).expect(t, 0, "a/p: the webhook entries")
}

func TestAnEditThatCouldNeverBeTakenIsRefusedAtApply(t *testing.T) {
	r := newTestReplica(Room{Memory: 3 << 20, Spare: 1 << 20})
	now := &r.mustDecide(t, savedState{}, many("a", 100, costly(1))).Resolution
	for file, want := range map[File]string{many("a", 101, costly(1)): "<nil>", many("a", 100, costly(2)): "change fewer policies at a time"} {
		trial := r.library.compiler.Try(now, []File{file})
		if err := errors.Join(r.library.compiler.Each(t.Context(), file, trial.Add), trial.Err()); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestWhatAnEarlierRolloutCouldNotRunWaitsUntilThatHasGone(t *testing.T) {
	small, large := many("a", 1, costly(1)), many("b", 100, costly(1))
	saved := newTestReplica(Room{Memory: 1 << 20}).mustDecide(t, savedState{}, small, large).expect(t, 1, "b/p").state
	r, others := newTestReplica(roomy), error(noRoom("another rollout"))
	r.checkAlone = func() error { return others }
	if d := r.mustDecide(t, saved, small, large).expect(t, 1, "another rollout"); !d.awaitsRollout || !d.complete {
		t.Fatal("it would never try again, or never get ready")
	}
	later := many("c", 1, costly(1))
	r.mustDecide(t, r.last.state, small, large, later).expect(t, 2, "another rollout")
	others = nil
	r.mustDecide(t, r.last.state, small, large, later).expect(t, 102, "")
}
