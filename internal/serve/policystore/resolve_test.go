package policystore

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/pkg/mutate"
)

// file returns a file with one policy, x. Its version is the name of its rule.
func file(configMap, version string) File {
	return File{configMap, "p", fmt.Appendf(nil, "apiVersion: graft.sh/v1\nkind: Policy\nname: x\nmatch: [{resources: [pods]}]\nrules: [{name: %s, set: {}}]\n", version)}
}

func load(f File) ([]*mutate.Policy, error) { return mutate.Load(f.String(), f.Text) }

func TestWhichVersionIsInForce(t *testing.T) {
	good, edited, broken := file("a", "one"), file("a", "two"), file("a", "NOT A NAME")
	garbage, rival := File{"a", "p", []byte("{")}, file("b", "rival")
	renamed := File{"a", "p", bytes.Replace(good.Text, []byte("name: x"), []byte("name: y"), 1)}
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
			r := resolve(c.files, saved, load, func(*policy.Spec) error { return c.check })
			if !maps.EqualFunc(r.Saved, want, SameFile) || len(r.InForce) != len(want) || !SameFile(r.InForce["x"].File, want["x"]) {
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
	future := File{"a", "p", append(file("a", "one").Text, "novelty: true\n"...)}
	r := resolve([]File{future}, map[string]File{"x": future}, load, func(*policy.Spec) error { return nil })
	if !SameFile(r.Saved["x"], future) {
		t.Errorf("saved is %v", r.Saved)
	}
}

// The file in testdata is what the first release stores. Every release must open it.
func TestTheStoredFormatOpensWhole(t *testing.T) {
	var configMap corev1.ConfigMap
	text, err := os.ReadFile("testdata/state-v1.yaml")
	if err = errors.Join(err, yaml.UnmarshalStrict(text, &configMap)); err != nil {
		t.Fatal(err)
	}
	saved, err := readSaved(&configMap)
	if policies, loadErr := load(saved["shop"]); err != nil || loadErr != nil || policies[0].Name != "shop" || saved["shop"].String() != "shop/policy.yaml" {
		t.Fatalf("got %v, %v, %v", saved, err, loadErr)
	}
	if err := writeSaved(&configMap, saved); err != nil {
		t.Fatal(err)
	}
	if again, err := readSaved(&configMap); err != nil || !maps.EqualFunc(again, saved, SameFile) {
		t.Errorf("it came back as %v, %v", again, err)
	}
	configMap.Data[versionKey] = "2"
	if _, err := readSaved(&configMap); err == nil || !strings.Contains(err.Error(), "newer release") {
		t.Errorf("a newer format gave %v", err)
	}
}
