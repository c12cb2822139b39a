package policytest

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"graft.sh/graft/internal/cli/manifest"
	"graft.sh/graft/internal/cli/preview"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/yamldoc"
)

// Options configure a run.
type Options struct {
	Reader  *manifest.Reader
	Exclude resource.Exclusions
	// Only selects cases by their name.
	Only *regexp.Regexp
}

// A Report is the result of a run.
type Report struct {
	Files []FileResult
	// Unreached names the rules whose action no case ran, as policy/rule.
	Unreached []string
}

// A FileResult is the result of one file. Err says why it, or the rest of it, could not be run.
type FileResult struct {
	Name  string
	Cases []CaseResult
	Err   error
}

// A CaseResult is the result of one case. It has passed if it has no Failures.
type CaseResult struct {
	Name     string
	Line     int
	Failures []string
	// Notes say what each rule did.
	Notes string
}

// Failed counts the cases that failed.
func (f *FileResult) Failed() (count int) {
	for _, c := range f.Cases {
		if c.Failures != nil {
			count++
		}
	}
	return count
}

// Count returns how many cases ran and failed, and how many files could not be run.
func (r *Report) Count() (ran, failed, broken int) {
	for _, file := range r.Files {
		ran, failed = ran+len(file.Cases), failed+file.Failed()
		if file.Err != nil {
			broken++
		}
	}
	return ran, failed, broken
}

type runner struct {
	Options
	rules, reached sets.Set[string]
}

// Run runs the test files at some paths.
func Run(ctx context.Context, options Options, paths []string) (*Report, error) {
	files, err := options.Reader.Tests(paths)
	if err != nil {
		return nil, err
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("found no file of kind Test in %s", strings.Join(paths, ", "))
	}
	r, report := runner{options, sets.New[string](), sets.New[string]()}, &Report{}
	for _, file := range files {
		result := FileResult{Name: file.Name}
		if err := r.runFile(ctx, file, &result); err != nil {
			result.Err = yamldoc.InFile(file.Name, err)
		}
		report.Files = append(report.Files, result)
	}
	report.Unreached = sets.List(r.rules.Difference(r.reached))
	return report, nil
}

func (r *runner) runFile(ctx context.Context, file manifest.TestFile, result *FileResult) error {
	if file.Err != nil || len(file.Documents) == 0 {
		return cmp.Or(file.Err, errNoDocument)
	}
	for _, document := range file.Documents {
		options := preview.Options{Namespace: "default", Home: r.Reader.Home, Exclude: r.Exclude, User: "test", Stores: true}
		t, err := readTest(r.Reader, file.Name, document, options)
		if err != nil {
			return err
		}
		for _, p := range t.policies {
			for _, rule := range p.RuleNames {
				r.rules.Insert(p.Name + "/" + rule)
			}
		}
		options.Policies = t.policies
		world := preview.NewWorld(options, t.inputs)
		for _, c := range slices.DeleteFunc(t.cases, func(c testCase) bool { return !r.Only.MatchString(c.name) }) {
			item, err := world.Admit(ctx, c.options, c.request)
			if err != nil {
				return yamldoc.Errorf(c.node, "%w", err)
			}
			r.reached.Insert(item.Reached...)
			result.Cases = append(result.Cases, CaseResult{c.name, c.node.Line, c.want.check(&item), item.Notes(true)})
		}
	}
	return nil
}
