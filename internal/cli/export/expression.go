package export

import (
	"slices"
	"strings"
	"sync"

	"github.com/google/cel-go/cel"
	celcommon "github.com/google/cel-go/common"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/parser"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/cel/environment"

	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
)

// A view is what the names in a policy's expression stand for.
type view struct {
	object place
	// item is what each has reached. Its code is the name that the expression knows it by.
	item place
	// stored is set to ask about the stored object, and asCreate to ask whether that could be created.
	stored, asCreate bool
}

// A translation is one of a policy's expressions, as the API server can run it.
type translation struct {
	code code
	meaning
	// reads are those of the present object, and arrived those that go through the policy's variables.
	reads, arrived      []path
	mayFail, usesObject bool
	// guard holds if the code has a result. It is written only for an UPDATE of a Pod.
	guard code
}

// serverEnvironment is what a server of release 1.34 allows in a new policy.
var serverEnvironment = sync.OnceValues(func() (*cel.Env, error) {
	var options []cel.EnvOption
	for _, name := range slices.Concat(globals, []string{expr.Container, expr.Item}) {
		options = append(options, cel.Variable(name, cel.DynType))
	}
	return environment.MustBaseEnvSet(version.MajorMinor(1, 33)).NewExpressionsEnv().Extend(options...)
})

var globals = []string{expr.Object, expr.OldObject, expr.Request, expr.NamespaceObject, expr.Variables}

// check refuses code that the API server would not take.
func (g *generator) check(c code) {
	env, err := serverEnvironment()
	if err != nil {
		g.refuse("%v", err)
	} else if _, issues := env.Compile(string(c)); issues.Err() != nil {
		g.refuse("Kubernetes' own CEL cannot run it: %s", strings.TrimSuffix(issues.Errors()[0].Message, " (in container '')"))
	}
}

func (g *generator) translate(e *expr.Expr, v view) translation {
	refused := translation{code: no, meaning: ofKind(shape.String), guard: yes}
	if why := whatTheServerLacks(e); why != "" {
		g.refuse("%s", why)
		return refused
	}
	p, err := parser.NewParser(parser.EnableOptionalSyntax(true)) // with no macros, so that it prints as it was written
	if err != nil {
		g.refuse("%v", err)
		return refused
	}
	tree, issues := p.Parse(celcommon.NewTextSource(e.Source()))
	if len(issues.GetErrors()) > 0 {
		g.refuse("%s", issues.GetErrors()[0].Message)
		return refused
	}
	t := g.analyse(tree.Expr(), v)
	t.code = g.rewrite(tree.Expr(), v)
	t.usesObject = e.OwnReads(expr.Object) != nil
	g.check(t.code)
	return t
}

// condition is like translate. A nil expression holds.
func (g *generator) condition(e *expr.Expr, v view) translation {
	if e == nil {
		return translation{code: yes, guard: yes}
	}
	t := g.translate(e, v)
	if t.shape.Kind != shape.Bool || t.optional {
		t.mayFail, t.guard = true, unknown
	}
	return t
}

// then holds if the condition does, and next does too. An error in the condition is not overlooked.
func (t translation) then(next code) code {
	if t.mayFail && next != yes {
		return choose(t.code, next, no)
	}
	return and(t.code, next)
}

func whatTheServerLacks(e *expr.Expr) string {
	outside := func(known ...string) func(read []string) bool {
		return func(read []string) bool { return len(read) == 0 || !slices.Contains(known, read[0]) }
	}
	switch {
	case e.AsksHost():
		return "it makes a lookup or a call"
	case e.Uses(expr.Now):
		return "it reads the clock"
	case e.Uses(expr.Owner):
		return "it reads the owner that lineage finds"
	case slices.ContainsFunc(e.Reads(expr.Request), outside(requestFields...)):
		return "of the request, Kubernetes' own policies see only " + strings.Join(requestFields, ", ")
	case slices.ContainsFunc(e.Reads(expr.NamespaceObject), func(read []string) bool {
		return outside("metadata")(read) || outside("name", "labels", "annotations")(read[1:])
	}):
		return "of namespaceObject, only the name, labels and annotations in its metadata are the same in Kubernetes' own policies"
	default:
		return ""
	}
}

var requestFields = []string{
	"name", "namespace", "operation", "userInfo", "dryRun", "kind", "resource", "requestKind", "requestResource",
	"subResource", "requestSubResource",
}

func (g *generator) analyse(root ast.Expr, v view) (t translation) {
	namespace := meaning{shape: shape.Of(resource.Namespaces)}
	if g.isNamespace() {
		namespace.path = path{}
	}
	a := &analysis{parts: map[int64]finding{}, names: map[string]meaning{
		expr.Object: {shape: v.object.shape, path: path{}}, expr.NamespaceObject: namespace, expr.Request: {shape: shape.Request()},
		// It is null on a CREATE, so nothing in it is always there.
		expr.OldObject: {shape: v.object.shape},
	}}
	if v.item.code != "" {
		a.names[string(v.item.code)] = meaning{shape: v.item.shape, path: v.item.path}
	}
	a.declared = func(name string) meaning {
		declared := g.declared(name, v)
		t.arrived, a.mayFail = slices.Concat(t.arrived, declared.reads, declared.arrived), a.mayFail || declared.mayFail
		return declared.meaning
	}
	t.meaning = a.use(root)
	t.reads, t.mayFail = slices.DeleteFunc(a.reads, func(p path) bool { return p == nil }), a.mayFail
	if t.guard = unknown; g.isUpdate() && !g.rule.Validates() {
		t.guard = guardWriter{g, v, a.parts}.guard(root)
	}
	ast.PreOrderVisit(root, ast.NewExprVisitor(func(e ast.Expr) {
		// These two are null for some requests.
		t.mayFail = t.mayFail || e.AsIdent() == expr.OldObject || (e.AsIdent() == expr.NamespaceObject && !g.isNamespaced())
	}))
	return t
}

// variableName returns NAME, given variables.NAME.
func variableName(e ast.Expr) (string, bool) {
	if e.Kind() != ast.SelectKind || e.AsSelect().Operand().AsIdent() != expr.Variables {
		return "", false
	}
	return e.AsSelect().FieldName(), true
}

// rewrite prints a tree, with the server's names in place of Graft's. It uses the tree up.
func (g *generator) rewrite(root ast.Expr, v view) code {
	replace := func(e ast.Expr, c code) { e.SetKindCase(ast.NewExprFactory().NewIdent(e.ID(), string(c.atom()))) }
	ast.PreOrderVisit(root, ast.NewExprVisitor(func(e ast.Expr) {
		if name, ok := variableName(e); ok {
			replace(e, g.declared(name, v).code)
			return
		}
		switch literal, call := e.AsLiteral(), e.AsCall(); {
		case literal != nil && literal.Type() == types.StringType:
			replace(e, quote(literal.Value().(string))) //nolint:forcetypeassert // its type says so
		case literal != nil && literal.Type() == types.BytesType:
			g.refuse("it has a literal of bytes")
		case call.FunctionName() == operators.OptSelect:
			field, _ := call.Args()[1].AsLiteral().(types.String)
			replace(e, g.rewrite(call.Args()[0], v).atom()+".?"+code(field))
		case call.FunctionName() == "image":
			replace(e, imageParts(g.rewrite(call.Args()[0], v)))
		case slices.ContainsFunc(loopNames(call), func(name string) bool { return slices.Contains(globals, name) }):
			g.refuse("a loop's variable hides one of %s; rename it", strings.Join(globals, ", "))
		case e.AsIdent() == expr.Variables:
			g.refuse("it reads a variable in another way than as variables.NAME")
		case e.AsIdent() == expr.Object, e.AsIdent() == expr.NamespaceObject && g.isNamespace():
			replace(e, g.objectIn(v, e.AsIdent()))
		case e.AsIdent() == expr.Request && v.asCreate:
			replace(e, g.requestOfCreate())
		case e.AsIdent() == expr.Request, e.AsIdent() == expr.NamespaceObject: // the server gives these a type
			replace(e, dyn(code(e.AsIdent())))
		}
	}))
	text, err := parser.Unparse(root, ast.NewSourceInfo(nil), parser.WrapOnOperators())
	if err != nil {
		g.refuse("%v", err)
		return no
	}
	return code(text)
}

// objectIn is also for namespaceObject in a request about a Namespace, which on a DELETE is the old object.
func (g *generator) objectIn(v view, name string) code {
	if name == expr.NamespaceObject && v.object.code == expr.Object {
		return choose("object == null", expr.OldObject, expr.Object)
	}
	return v.object.code
}

func (g *generator) requestOfCreate() code {
	return g.variable("request_of_create", func() code {
		var fields []change
		for _, name := range requestFields {
			if name == "operation" {
				fields = append(fields, change{name, value{code: "'CREATE'"}})
			} else if !strings.HasSuffix(name, "ubResource") {
				fields = append(fields, change{name, value{"dyn(request).?" + code(name), true}})
			}
		}
		return dyn(mapOf(fields))
	})
}

// declared translates one of the policy's variables. They see the request as it arrived.
func (g *generator) declared(name string, v view) translation {
	arrived := view{object: g.object, stored: v.stored, asCreate: v.asCreate}
	exported := name
	switch {
	case v.asCreate:
		arrived.object, exported = g.oldObject(), g.freeName(name+"_as_created")
	case v.stored:
		arrived.object, exported = g.oldObject(), g.freeName(name+"_as_stored")
	}
	t, known := g.translated[exported]
	if !known {
		declared := g.policy.Variables[slices.IndexFunc(g.policy.Variables, func(d expr.Variable) bool { return d.Name == name })]
		if g.isNamespace() && !g.rule.Validates() && declared.Uses(expr.NamespaceObject) {
			g.refuse("variable %q reads namespaceObject while rules change that Namespace; read object instead", name)
		}
		t = g.translate(declared.Expr, arrived)
		t.code = g.define(exported, dyn(t.code))
		if guard := t.guard; guard != unknown {
			t.guard = g.variable("has_result__"+exported+"_", func() code { return guard })
		}
		g.translated[exported] = t
	}
	return t
}

// scalar translates a text with expressions in it. One expression alone keeps its type, if keepsType is set.
func (g *generator) scalar(text *expr.Text, v view, keepsType bool) translation {
	literals, expressions := text.Parts()
	whole := translation{meaning: ofKind(shape.String), guard: yes}
	var parts []code
	for i, literal := range literals {
		if literal != "" {
			parts = append(parts, quote(literal))
		}
		if i == len(expressions) {
			break
		}
		t := g.translate(expressions[i], v)
		t.shape = asText(t.shape)
		if !slices.Contains([]shape.Kind{shape.String, shape.Int, shape.Bool, shape.IntOrString}, t.shape.Kind) {
			g.refuse("${%.60s} is not known to give text, a whole number, or true or false; if it does, put it in string() or int()",
				expressions[i])
		}
		if keepsType && len(expressions) == 1 && literals[0]+literals[1] == "" {
			return t
		}
		part := value{t.code, t.optional}.must()
		if t.shape.Kind != shape.String {
			part = codef("string(%s)", part)
		}
		parts = append(parts, part)
		whole.reads, whole.arrived = append(whole.reads, t.reads...), append(whole.arrived, t.arrived...)
		whole.usesObject = whole.usesObject || t.usesObject
		whole.mayFail = whole.mayFail || t.mayFail || t.optional
		whole.guard = both(whole.guard, t.guard, value{t.code, t.optional}.exists())
	}
	if whole.code = join(parts, " + "); parts == nil {
		whole.code = "''"
	}
	return whole
}
