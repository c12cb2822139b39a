package expr

import (
	"errors"
	"regexp/syntax"
	"slices"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/interpreter"

	"graft.sh/graft/internal/kube/celtree"
)

// A regular expression that is computed may come from the object, and is compiled for each request.
const maxComputedPattern = 1024

var errLongPattern = errors.New("a regular expression that is not written in the policy may have at most 1,024 characters and repeats")

// patternOf returns the argument of a call that is a regular expression, or nil.
func patternOf(call ast.CallExpr) ast.Expr {
	takesOne := []string{"matches", "find", "findAll", "regex.replace", "regex.extract", "regex.extractAll"}
	switch {
	case !slices.Contains(takesOne, call.FunctionName()):
		return nil
	case call.IsMemberFunction():
		return call.Args()[0]
	default:
		return call.Args()[1]
	}
}

func boundPatterns(checked *cel.Ast) cel.ProgramOption {
	var computed []int64
	for _, node := range celtree.Nodes(checked) {
		if pattern := patternOf(node.AsCall()); pattern != nil && pattern.Kind() != ast.LiteralKind {
			computed = append(computed, pattern.ID())
		}
	}
	return cel.CustomDecoratorV2(func(step interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
		if slices.Contains(computed, step.ID()) {
			return boundedPattern{step}, nil
		}
		return step, nil
	})
}

type boundedPattern struct{ interpreter.InterpretableV2 }

func (p boundedPattern) Eval(vars interpreter.Activation) ref.Val {
	return p.Exec(interpreter.AsFrame(vars))
}

func (p boundedPattern) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	value := p.InterpretableV2.Exec(frame)
	if len(text(value)) > maxComputedPattern {
		return types.WrapErr(errLongPattern)
	}
	if parsed, err := syntax.Parse(text(value), syntax.Perl); err == nil && sizeOfPattern(parsed) > 2*maxComputedPattern*instructionSize {
		return types.WrapErr(errLongPattern)
	}
	return value
}
