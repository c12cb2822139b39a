package policystore

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/pkg/mutate"
)

// sized reads "a3 b4" as two files: policy a, with three items in its match, and policy b with four.
func sized(text string) (files []File) {
	for _, word := range strings.Fields(text) {
		matches := strings.Repeat("{resources: [pods]},", int(word[1]-'0'))
		files = append(files, File{word[:1], "p", fmt.Appendf(nil, "{apiVersion: graft.sh/v1, kind: Policy, name: %s, match: [%s], rules: [{name: r, set: {}}]}", word[:1], matches)})
	}
	return files
}

func TestAPolicyThatDoesNotFitNeverDisplacesAnother(t *testing.T) {
	room := Room{Size: func(p *policy.Spec) int { return len(p.Match) * maxEntryBytes / 10 }}
	for name, c := range map[string]struct{ saved, files, want string }{
		"all fit":                               {"", "a5 b5", "a5 b5"},
		"a small one fits after a large one":    {"", "a5 b6 c5", "a5 c5"},
		"a new one waits, whatever its name":    {"z8", "a3 z8", "z8"},
		"an edit that grows leaves the last":    {"a4 b4", "a7 b4", "a4 b4"},
		"a deletion makes room":                 {"a4 b4", "a7", "a7"},
		"so does an edit that shrinks":          {"a4 b4", "a7 b3", "a7 b3"},
		"what an earlier release let in, stays": {"a9 b9", "a9 b8 c1", "a9 b8"},
	} {
		saved, loaded := map[string]File{}, map[string][]*mutate.Policy{}
		for _, file := range sized(c.saved) {
			saved[file.ConfigMap] = file
		}
		once := func(file File) (_ []*mutate.Policy, err error) {
			if loaded[string(file.Text)] == nil {
				loaded[string(file.Text)], err = load(file)
			}
			return loaded[string(file.Text)], err
		}
		r := room.resolve(sized(c.files), saved, once, func(*policy.Spec) error { return nil })
		var got []string
		for _, name := range slices.Sorted(maps.Keys(r.InForce)) {
			got = append(got, fmt.Sprint(name, len(r.InForce[name].Policy.Match)))
		}
		if strings.Join(got, " ") != c.want || (len(r.Problems) == 0) != (c.want == c.files) {
			t.Errorf("%s: in force are %v, with the problems %v", name, got, r.Problems)
		}
	}
}
