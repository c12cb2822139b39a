package celtree

import (
	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/interpreter"
)

// A loopHead takes the place of a loop's condition, and so runs before each turn.
//
// CEL's cost tracker keeps the values of every turn on a stack, which it searches at each step, so a loop takes time by the
// square of its length. It clears the stack down to a call's arguments. So this poses as a call on its own last value.
type loopHead struct {
	interpreter.InterpretableV2
	overload string
}

// The condition of a loop that can end early costs one unit, and any other nothing.
const endingLoop, wholeLoop = "graft_ending_loop", "graft_whole_loop"

var chargeLoops = cel.CostTrackerOptions(
	interpreter.OverloadCostTracker(endingLoop, func([]ref.Val, ref.Val) *uint64 { return new(uint64(1)) }),
	interpreter.OverloadCostTracker(wholeLoop, func([]ref.Val, ref.Val) *uint64 { return new(uint64(0)) }),
)

func watchLoops(checked *cel.Ast) cel.ProgramOption {
	heads := map[int64]string{}
	for _, node := range Nodes(checked) {
		if condition := node.AsComprehension().LoopCondition(); node.Kind() == ast.ComprehensionKind {
			heads[condition.ID()] = map[bool]string{true: wholeLoop, false: endingLoop}[condition.Kind() == ast.LiteralKind]
		}
	}
	return cel.CustomDecoratorV2(func(step interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
		if overload := heads[step.ID()]; overload != "" {
			return &loopHead{step, overload}, nil
		}
		return step, nil
	})
}

func (h *loopHead) Function() string                    { return h.overload }
func (h *loopHead) OverloadID() string                  { return h.overload }
func (h *loopHead) Args() []interpreter.InterpretableV2 { return []interpreter.InterpretableV2{h} }

func (h *loopHead) Eval(vars interpreter.Activation) ref.Val {
	return h.Exec(interpreter.AsFrame(vars))
}

func (h *loopHead) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	if meter := meterOf(frame); meter != nil && meter.TimeUp() != nil {
		panic(errTimeUp)
	}
	return h.InterpretableV2.Exec(frame)
}
