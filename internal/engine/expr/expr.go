// Package expr compiles and runs the expressions of a policy. They are Kubernetes'
// CEL, with Graft's own variables and functions added.
package expr

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/celtree"
	"graft.sh/graft/internal/kube/resource"
)

// A Scope says what an expression may use, beyond the request itself.
type Scope struct {
	// Variables are any of Container, Item and Owner.
	Variables []string
	// Declared are the policy's own variables so far.
	Declared []Variable
	Lookups  []resource.Selection
	Calls    []string
	// Partial lets an expression run with [Vars.Known].
	Partial bool
	// Charge is told how many bytes an expression will take up, before they are taken. It may refuse.
	Charge func(bytes int) error
	// Reads is told of each path that may be read in the objects of a lookup, with all that is below it.
	Reads func(of resource.Name, path []string)

	isVariable bool
}

// An Expr is a compiled expression. Many goroutines may run it at once.
type Expr struct {
	source  string
	program cel.Program
	result  *cel.Type
	// reads are own, followed by those of the policy's variables that it uses.
	reads, own celtree.Reads
	// lists are the resources of which a variable is a list.
	lists []resource.Name
}

// Compile checks and compiles source.
func Compile(source string, scope Scope) (*Expr, error) {
	env, err := environment()
	if err != nil {
		return nil, err
	}
	if err := scope.Charge(sizeOfSource(source)); err != nil {
		return nil, err
	}
	checked, issues := env.Parse(source)
	if issues.Err() == nil {
		if err := scope.Charge(sizeOfTree(checked)); err != nil {
			return nil, err
		}
		checked, issues = env.Check(checked)
	}
	if issues.Err() != nil && strings.HasPrefix(issues.Errors()[0].Message, "expected type") {
		// Kubernetes refuses a literal whose values differ in type, and that check cannot be taken
		// out. But objects are made of such literals, so it is tried again where it is exempt.
		if exempt, more := env.Compile(mixedFunction + "(" + source + "\n)"); more.Err() == nil {
			checked, issues = exempt, more
		}
	}
	if issues.Err() != nil {
		first := issues.Errors()[0]
		message := strings.TrimSuffix(first.Message, " (in container '')")
		return nil, fmt.Errorf("invalid expression, at column %d: %s", first.Location.Column()+1, message)
	}
	e := &Expr{source: source, result: checked.OutputType(), reads: celtree.ReadsOf(checked)}
	if err := scope.check(checked, e.reads); err != nil {
		return nil, err
	}
	e.own, e.lists = e.reads, scope.noteFields(checked)
	if e.Uses(Variables) {
		e.own = maps.Clone(e.reads)
	}
	if err := scope.inherit(e.reads); err != nil {
		return nil, err
	}
	options := []cel.ProgramOption{cel.CostTracking(&costs{}), boundPatterns(checked)}
	if scope.Partial {
		options = append(options, cel.EvalOptions(cel.OptPartialEval))
	}
	if e.program, err = celtree.Program(env, checked, options...); err != nil {
		return nil, fmt.Errorf("invalid expression: %w", err)
	}
	return e, nil
}

// CompileBare compiles an expression that is not within text.
func CompileBare(source string, scope Scope) (*Expr, error) {
	if strings.HasPrefix(strings.TrimSpace(source), "${") {
		return nil, errors.New("this is already an expression; write it without ${...}")
	}
	return Compile(source, scope)
}

// CompileVariable compiles the expression of a [Variable].
func CompileVariable(source string, scope Scope) (*Expr, error) {
	scope.isVariable = true
	return CompileBare(source, scope)
}

// CompileCondition compiles an expression that must give true or false.
func CompileCondition(source string, scope Scope) (*Expr, error) {
	e, err := CompileBare(source, scope)
	if err == nil && e.result.Kind() != types.BoolKind && e.result.Kind() != types.DynKind {
		return nil, fmt.Errorf("the condition gives %s, not true or false", e.result)
	}
	return e, err
}

// Source returns the expression as it is written.
func (e *Expr) Source() string { return e.source }

// String returns the source, on one line.
func (e *Expr) String() string { return strings.Join(strings.Fields(e.source), " ") }

// Uses reports whether the expression reads a variable, itself or through one of the policy's. A nil Expr reads none.
func (e *Expr) Uses(variable string) bool { return e != nil && e.reads[variable] != nil }

// AsksHost reports whether the expression makes a lookup or a call.
func (e *Expr) AsksHost() bool { return e.Uses(hostVariable) }

// Reads returns the paths in a variable that the expression may read. Each includes everything below
// it.
func (e *Expr) Reads(variable string) [][]string { return pathsOf(e.reads[variable]) }

// OwnReads is like Reads, but leaves out what the expression reads only through the policy's variables.
func (e *Expr) OwnReads(variable string) [][]string { return pathsOf(e.own[variable]) }

// Values is like Reads, but says how each is used. It leaves out a has that only guards a read further in. A nil Expr has none.
func (e *Expr) Values(variable string) []celtree.Read {
	if e == nil {
		return nil
	}
	holders := map[string]bool{}
	for _, read := range e.reads[variable] {
		for depth := range read.Path {
			holders[fmt.Sprintf("%q", read.Path[:depth])] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(e.reads[variable]), func(read celtree.Read) bool {
		return read.Use == celtree.Test && holders[fmt.Sprintf("%q", read.Path)]
	})
}

func pathsOf(reads []celtree.Read) (paths [][]string) {
	for _, read := range reads {
		paths = append(paths, read.Path)
	}
	return paths
}

// run is eval, with an error as CEL gives it.
func (e *Expr) run(vars *Vars) (ref.Val, error) {
	var input cel.Activation = (*activation)(vars)
	if vars.Known != nil {
		input, _ = cel.PartialVars(input, e.unknowns(vars.Known)...) // it fails only for what is no Activation
	}
	for {
		value, _, err := e.program.Eval(input)
		switch {
		case err == nil || vars.Host == nil:
			return value, err
		case !errors.Is(err, celtree.ErrNoRoom):
			return nil, cmp.Or(vars.Host.TimeUp(), err)
		}
		if err := vars.Host.MakeRoom(); err != nil {
			return nil, err
		}
	}
}

// unknowns returns what the expression reads of the request and its objects, beyond the paths that are known.
func (e *Expr) unknowns(known map[string][]string) (patterns []*cel.AttributePatternType) {
	for _, variable := range []string{Object, OldObject, Request} {
		prefix, isKnown := known[variable]
		for _, path := range e.OwnReads(variable) {
			if isKnown && len(path) >= len(prefix) && slices.Equal(path[:len(prefix)], prefix) {
				continue
			}
			pattern := cel.AttributePattern(variable)
			for _, key := range path {
				pattern = pattern.QualString(key)
			}
			patterns = append(patterns, pattern)
		}
	}
	return patterns
}

func (e *Expr) eval(vars *Vars) (ref.Val, error) {
	value, err := e.run(vars)
	if err != nil {
		return nil, e.failure(err)
	}
	return value, nil
}

// A Failure is an error in running an expression.
type Failure struct {
	*Expr
	Cause error
}

func (f Failure) Error() string { return fmt.Sprintf("%v, in: %.80s", f.Cause, f.Expr) }
func (f Failure) Unwrap() error { return f.Cause }

// MissingKey returns the field or key that the expression read and did not find, if that is the cause.
func (f Failure) MissingKey() (string, bool) {
	_, key, found := strings.Cut(f.Cause.Error(), "no such key: ") // CEL has no type for this error
	return key, found
}

func (e *Expr) failure(err error) error { return Failure{e, err} }

// Holds runs a condition. One that depends on what is not known may hold, and gives true.
func (e *Expr) Holds(vars *Vars) (bool, error) {
	value, err := e.eval(vars)
	if err != nil {
		return false, err
	}
	if types.IsUnknown(value) {
		return true, nil
	}
	holds, ok := value.(types.Bool)
	if !ok {
		return false, e.failure(fmt.Errorf("the condition gave %s, not true or false", value.Type().TypeName()))
	}
	return bool(holds), nil
}

// Value runs the expression. Null and an empty optional give nil.
func (e *Expr) Value(vars *Vars) (*jsontree.Node, error) {
	value, err := e.eval(vars)
	if err != nil {
		return nil, err
	}
	text, err := celtree.AppendJSON(nil, value)
	if err != nil {
		return nil, e.failure(err)
	}
	if string(text) == "null" {
		return nil, nil
	}
	return jsontree.Literal(string(text)), nil
}
