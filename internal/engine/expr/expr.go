// Package expr compiles and runs the expressions of a policy. They are Kubernetes'
// CEL, with Graft's own variables and functions added.
package expr

import (
	"errors"
	"fmt"
	"maps"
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
	// Charge is told how many bytes an expression will take up, before they are taken. It may refuse.
	Charge func(bytes int) error
}

// An Expr is a compiled expression. Many goroutines may run it at once.
type Expr struct {
	source  string
	program cel.Program
	result  *cel.Type
	// reads are own, followed by those of the policy's variables that it uses.
	reads, own celtree.Reads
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
	e.own = e.reads
	if e.Uses(Variables) {
		e.own = maps.Clone(e.reads)
	}
	if err := scope.inherit(e.reads); err != nil {
		return nil, err
	}
	if e.program, err = celtree.Program(env, checked, cel.CostTracking(&costs{})); err != nil {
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
func (e *Expr) Reads(variable string) [][]string { return e.reads[variable] }

// OwnReads is like Reads, but leaves out what the expression reads only through the policy's variables.
func (e *Expr) OwnReads(variable string) [][]string { return e.own[variable] }

func (e *Expr) eval(vars *Vars) (ref.Val, error) {
	value, _, err := e.program.Eval((*activation)(vars))
	if err != nil {
		return nil, e.failure(err)
	}
	return value, nil
}

func (e *Expr) failure(err error) error { return fmt.Errorf("%w, in: %.80s", err, e) }

// Holds runs a condition.
func (e *Expr) Holds(vars *Vars) (bool, error) {
	value, err := e.eval(vars)
	if err != nil {
		return false, err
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
