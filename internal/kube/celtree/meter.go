package celtree

import (
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/interpreter"

	"graft.sh/graft/internal/jsontree"
)

// MeterVariable may hold a [Meter]. No expression can name it.
const MeterVariable = "@meter"

// A Meter holds an expression to the time and the memory of its request.
type Meter interface {
	TimeUp() error
	// Built counts bytes that have been built, and reports whether there is room for them.
	Built(bytes int) bool
}

// These end a program by a panic, as the cost limit does. An error value would be lost in an || or an &&.
var (
	// ErrNoRoom lets the caller wait for room while it holds nothing, and then run the program again.
	ErrNoRoom = interpreter.EvalCancelledError{Cause: interpreter.ContextCancelled, Message: "there is no room"}
	errTimeUp = interpreter.EvalCancelledError{Cause: interpreter.ContextCancelled, Message: "the time is up"}
)

func meterOf(frame *interpreter.ExecutionFrame) Meter {
	value, _ := frame.ResolveName(MeterVariable)
	meter, _ := value.(Meter)
	return meter
}

// A builder is a function, or a + b.
type builder struct{ interpreter.InterpretableCall }

func (b builder) Eval(vars interpreter.Activation) ref.Val { return b.Exec(interpreter.AsFrame(vars)) }

func (b builder) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	result, size := b.InterpretableCall.Exec(frame), 0
	switch v := result.(type) {
	case types.String:
		size = len(v)
	case types.Bytes:
		size = len(v)
	case object:
		size = len(v.node.JSON())
	default:
		size = length(result) * itemSize
		if size > 0 && b.Function() == operators.Add {
			// Joining two lists copies nothing and costs next to nothing, so thirty doublings
			// would give a billion items for the next function to copy.
			if size > MaxValue {
				return types.WrapErr(ErrTooLarge)
			}
			size = jsontree.NodeSize // this is also how map and filter keep an item
		}
	}
	if size >= jsontree.NodeSize {
		if meter := meterOf(frame); meter != nil && !meter.Built(size) {
			panic(ErrNoRoom)
		}
	}
	return result
}
