package manifest

import (
	"bytes"
	"slices"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/yamldoc"
)

// A TestFile is a file for graft test. Err says why it does not parse.
type TestFile struct {
	Name      string
	Documents []*yaml.Node
	Err       error
}

// Tests returns the files that are named, and those in folders that seem to be tests.
func (r *Reader) Tests(paths []string) (tests []TestFile, _ error) {
	files, err := r.ownFiles(paths)
	for _, f := range files {
		documents, err := yamldoc.Parse(f.data, limits)
		// A folder may hold templates that are no YAML. One of Graft's own files must not be lost among them.
		text, _ := yamldoc.UTF8(f.data)
		isBroken := err != nil && (text == nil || bytes.Contains(text, []byte("cases:")) || bytes.Contains(text, []byte(policy.APIVersion)))
		if !f.inFolder || isBroken || slices.ContainsFunc(documents, LooksLikeTest) {
			tests = append(tests, TestFile{f.name, documents, err})
		}
	}
	return tests, err
}
