package policystore

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/engine/policy"
)

// file returns a file with one policy, x. Its version is the name of its rule.
func file(configMap, version string) File {
	return File{configMap, "p", fmt.Sprintf("apiVersion: graft.sh/v1\nkind: Policy\nname: x\nmatch: [{resources: [pods]}]\nrules: [{name: %s, set: {}}]\n", version)}
}

var roomy = Room{Memory: 1 << 30}

// loaderFor compiles some files.
func loaderFor(t *testing.T, room Room, saved map[string]File, files ...File) loader {
	t.Helper()
	l := &library{compiler: NewCompiler(room)}
	if err := l.update(t.Context(), files, savedState{policies: saved}, nil); err != nil {
		t.Fatal(err)
	}
	return l.load
}

func canRun(*policy.Spec) error { return nil }

func TestWhichVersionIsInForce(t *testing.T) {
	good, edited, broken := file("a", "one"), file("a", "two"), file("a", "NOT A NAME")
	garbage, rival := File{"a", "p", "{"}, file("b", "rival")
	renamed := File{"a", "p", strings.Replace(good.Text, "name: x", "name: y", 1)}
	for name, c := range map[string]struct {
		files    []File
		saved    *File
		check    error
		want     *File
		problems []ProblemKind
	}{
		"a new file is taken":                           {files: []File{good}, want: &good},
		"an edit is taken":                              {files: []File{edited}, saved: &good, want: &edited},
		"a deleted file goes":                           {saved: &good},
		"a broken file with no past is left out":        {files: []File{broken}, problems: []ProblemKind{Invalid}},
		"a broken edit leaves the last good":            {files: []File{broken}, saved: &good, want: &good, problems: []ProblemKind{Invalid}},
		"so does one with no name left to read":         {files: []File{garbage}, saved: &good, want: &good, problems: []ProblemKind{Invalid}},
		"so does a ConfigMap that is too large to read": {files: []File{{"a", unread, ""}}, saved: &good, want: &good, problems: []ProblemKind{CannotRun}},
		"and a broken file of another name":             {files: []File{file("b", "NOT A NAME")}, saved: &good, want: &good, problems: []ProblemKind{Invalid}},
		"the oldest of two new files wins":              {files: []File{rival, good}, want: &rival, problems: []ProblemKind{Waiting}},
		"the incumbent wins over an older file":         {files: []File{rival, good}, saved: &good, want: &good, problems: []ProblemKind{Waiting}},
		"a broken incumbent keeps its name":             {files: []File{broken, rival}, saved: &good, want: &good, problems: []ProblemKind{Invalid, Waiting}},
		"the rival takes over from a deleted file":      {files: []File{rival}, saved: &good, want: &rival},
		"a new version waits for its caches":            {files: []File{edited}, saved: &good, check: watch.ErrSyncing, want: &good},
		"so does a renamed one, with no gap":            {files: []File{rival}, saved: &good, check: watch.ErrSyncing, want: &good},
		"a policy outlasts the loading of its new name": {files: []File{renamed}, saved: &good, check: watch.ErrSyncing, want: &good},
		"a new policy that cannot run is left out":      {files: []File{good}, check: errors.New("forbidden"), problems: []ProblemKind{CannotRun}},
		"a policy in force stays though it cannot run":  {files: []File{good}, saved: &good, check: errors.New("forbidden"), want: &good, problems: []ProblemKind{CannotRun}},
	} {
		t.Run(name, func(t *testing.T) {
			saved, want := map[string]File{}, map[string]File{}
			if c.saved != nil {
				saved["x"] = *c.saved
			}
			if c.want != nil {
				want["x"] = *c.want
			}
			r := resolve(c.files, saved, loaderFor(t, roomy, saved, c.files...), func(*policy.Spec) error { return c.check })
			if !maps.Equal(r.Saved, want) || len(r.InForce) != len(want) || r.InForce["x"].File != want["x"] {
				t.Errorf("in force is %s, want %s", r.InForce["x"].Text, want["x"].Text)
			}
			var kinds []ProblemKind
			for _, problem := range r.Problems {
				kinds = append(kinds, problem.Kind)
			}
			if !slices.Equal(kinds, c.problems) {
				t.Errorf("the problems are %v, want %v", r.Problems, c.problems)
			}
		})
	}
}

func TestWhatANewerReleaseSavedIsKept(t *testing.T) {
	future := File{"a", "p", file("a", "one").Text + "novelty: true\n"}
	saved := map[string]File{"x": future}
	if r := resolve([]File{future}, saved, loaderFor(t, roomy, saved), canRun); r.Saved["x"] != future {
		t.Errorf("saved is %v", r.Saved)
	}
}
