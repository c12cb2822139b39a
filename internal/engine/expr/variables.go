package expr

import (
	"fmt"
	"slices"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"

	"graft.sh/graft/internal/display"
	"graft.sh/graft/internal/kube/celtree"
)

// A Variable is an expression that others read as variables.NAME.
type Variable struct {
	Name string
	*Expr
}

func indexOf(declared []Variable, name string) int {
	return slices.IndexFunc(declared, func(v Variable) bool { return v.Name == name })
}

// inherit adds to an expression's reads those of the variables that it uses.
func (scope Scope) inherit(reads celtree.Reads) error {
	seen := map[string]bool{}
	isNew := func(variable string, read celtree.Read) bool {
		key := fmt.Sprintf("%s %q %d", variable, read.Path, read.Use)
		defer func() { seen[key] = true }()
		return !seen[key]
	}
	for _, use := range slices.Clone(reads[Variables]) {
		declared, err := scope.find(use.Path)
		if err != nil {
			return err
		}
		if !isNew("", use) {
			continue
		}
		for variable, inherited := range declared.reads {
			if err := scope.Charge(pathSize * len(inherited)); err != nil {
				return err
			}
			for _, read := range inherited {
				if read.Use == celtree.Result { // the variable is only another name for that path
					read = celtree.Read{Path: slices.Concat(read.Path, use.Path[1:]), Use: use.Use}
				}
				if isNew(variable, read) {
					reads[variable] = append(reads[variable], read)
				}
			}
		}
	}
	return nil
}

// find returns the variable that a path in variables starts with.
func (scope Scope) find(path []string) (Variable, error) {
	if len(path) == 0 {
		return Variable{}, fmt.Errorf("read a variable by its name, as in %s.tier", Variables)
	}
	if at := indexOf(scope.Declared, path[0]); at >= 0 {
		return scope.Declared[at], nil
	}
	var names []string
	for _, v := range scope.Declared {
		names = append(names, v.Name)
	}
	return Variable{}, fmt.Errorf("no variable %q is declared before this%s", path[0], display.Hint(path[0], names))
}

// maxHeld bounds the values of one request's variables. Unlike other results, they are all held at once.
const maxHeld = 2 * celtree.MaxValue

// Values works out each variable of one request when it is first read.
type Values struct {
	opaque
	declared []Variable
	// Arrived is what the variables see: the request before any rule changed it.
	Arrived Vars
	values  []ref.Val
	held    int
}

// Declare returns vars with the variables of a policy.
func Declare(vars Vars, declared []Variable) Vars {
	vars.Declared = &Values{declared: declared, Arrived: vars, values: make([]ref.Val, len(declared))}
	arrived := &vars.Declared.Arrived
	arrived.Object, arrived.Request, arrived.Declared = vars.Object.Snapshot(), vars.Request.Snapshot(), vars.Declared
	return vars
}

// Get implements traits.Indexer. The compiler has checked the name.
func (v *Values) Get(name ref.Val) ref.Val {
	at := indexOf(v.declared, text(name))
	if v.values[at] == nil {
		v.values[at] = v.compute(v.declared[at])
	}
	return v.values[at]
}

func (v *Values) compute(variable Variable) ref.Val {
	value, err := variable.run(&v.Arrived)
	if err == nil {
		size := celtree.Weigh(value)
		v.held += size
		if size > celtree.MaxValue || v.held > maxHeld {
			err = celtree.ErrTooLarge
		}
	}
	if err != nil {
		return types.WrapErr(fmt.Errorf("%s.%s: %w", Variables, variable.Name, err))
	}
	return value
}

// Value implements ref.Val.
func (v *Values) Value() any { return v }
