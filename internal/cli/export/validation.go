package export

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"graft.sh/graft/internal/display"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
)

// A verdict is what one require rule finds.
type verdict struct {
	rule *engine.Rule
	// count is the number of violations, and messages lists what to say of them, each once.
	count, messages code
	// fallback is what to say if a message fails.
	fallback string
	warns    bool
	mayFail  bool
}

type validation struct {
	holds, message code
	fallback       string
}

// verdicts writes every require rule.
func (g *generator) verdicts() (all []verdict) {
	for _, g.rule = range g.policy.Rules[g.target.Resource] {
		if q, ok := g.rule.Action.(*engine.Require); ok {
			all = append(all, g.verdict(q))
		}
	}
	return all
}

func (g *generator) verdict(q *engine.Require) verdict {
	subject := g.object
	if g.covers(apiserver.Delete) {
		subject.code = g.variable("subject", func() code { return choose("object == null", expr.OldObject, expr.Object) })
	}
	loops := g.loopsOver(subject)
	now := view{object: g.object}
	if loops != nil {
		now.item = loops[len(loops)-1].item
	}
	applies := g.policyWhen(view{object: g.object})
	violation := g.violation(q, now)
	counts := violation.then(not(g.isExcused(q, now)))
	v := verdict{
		rule: g.rule, warns: q.Warn || g.policy.Warn, mayFail: applies.mayFail || violation.mayFail,
		fallback: display.Line("this must hold: " + q.Condition.String()),
	}
	if loops == nil {
		broken := g.ruleVariable("breaks", and(not(g.exempt(subject)), applies.then(counts)))
		v.count, v.messages = codef("(%s ? 1 : 0)", broken), choose(broken, listOf(g.message(q, now, v.fallback)), "[]")
		return v
	}
	// CEL cannot flatten a list, so the offenders stay as nested as the lists that they are in.
	last := len(loops) - 1
	offenders := codef("%s.filter(%s, %s)", loops[last].list, now.item.code, counts)
	for _, l := range slices.Backward(loops[:last]) {
		offenders = codef("%s.map(%s, %s)", l.list, l.item.code, offenders)
	}
	offenders = g.ruleVariable("breaks", choose(and(not(g.exempt(subject)), applies.code), dyn(offenders), "dyn([])"))
	lines := codef(".map(%s, %s).join('\\n')", now.item.code, g.message(q, now, v.fallback))
	count := code(".size()")
	for range last {
		lines, count = codef(".map(list, list%s).join('\\n')", lines), codef(".map(list, list%s).sum()", count)
	}
	v.count = offenders + count
	v.messages = let("lines", offenders+lines+".split('\\n')", "lines.transformList(i, line, line != '' && lines.indexOf(line) == i, line)")
	return v
}

// violation holds if the rule's when does, and its condition does not.
func (g *generator) violation(q *engine.Require, v view) translation {
	when, condition := g.condition(g.rule.When, v), g.condition(q.Condition, v)
	return translation{code: when.then(not(condition.code)), mayFail: when.mayFail || condition.mayFail}
}

// isExcused holds if a violation is older than the update, or the update only lets a deletion go on.
func (g *generator) isExcused(q *engine.Require, now view) code {
	if !g.covers(apiserver.Update) || q.Verdict.OldObject {
		return no
	}
	releases := g.variable("only_releases", onlyReleases)
	if q.ReadsFinalizers() { // a live object may not lose one
		releases = and(releases, or(isBeingDeleted(), "object.metadata.?finalizers == oldObject.metadata.?finalizers"))
	}
	return and("request.operation == 'UPDATE'", or(releases, g.wasViolated(q, now)))
}

func (g *generator) wasViolated(q *engine.Require, now view) code {
	isItem := now.item.code != ""
	_, matchesPods := g.policy.Rules[resource.Pods]
	onlyAnAct := !matchesPods && (g.target.Resource == resource.EphemeralContainers || g.target.Resource == resource.Resize)
	if (!isItem || !q.Verdict.Item) && (q.IsAboutTheRequest() || (!isItem && onlyAnAct)) {
		return no
	}
	before := view{object: g.oldObject(), item: now.item, stored: true, asCreate: !isItem}
	applies, violation := g.policyWhen(view{object: before.object, stored: true, asCreate: !isItem}), g.violation(q, before)
	// What reads only an item that has not changed cannot fail now, having just been run on it.
	readsMore := q.Verdict.Object || (g.isNamespace() && q.Verdict.Namespace) || !isItem
	if readsMore && (applies.mayFail || violation.mayFail) && !g.match.FailsClosed() && !q.Warn && !g.policy.Warn {
		g.refuse("it may fail on the stored object, and under failurePolicy: Ignore that would let a violation through; %s", makeSafe)
	}
	wasThere := yes
	if loops := g.loopsOver(before.object); len(loops) > 1 {
		wasThere = countIn(g.loopsOver(g.object), now.item.code) + " <= " + countIn(loops, now.item.code)
	} else if isItem {
		wasThere = now.item.code + " in " + loops[0].list
	}
	for _, read := range q.Values {
		wasThere = and(wasThere, g.object.toward(read.Path).opt()+" == "+before.object.toward(read.Path).opt())
	}
	return and(wasThere, g.wasSelected(), not(g.exempt(before.object)), applies.code, violation.code)
}

// countIn gives how often an item is among those that some loops visit.
func countIn(loops []loop, item code) code {
	count := codef("size(%s.filter(equal, equal == %s))", loops[len(loops)-1].list, item)
	for _, l := range slices.Backward(loops[:len(loops)-1]) {
		count = codef("%s.map(%s, %s).sum()", l.list, l.item.code, count)
	}
	return count
}

const makeSafe = "read each optional field as in object.spec.?hostname.orValue('')"

// wasSelected holds if the policy's selectors take in the stored object.
func (g *generator) wasSelected() code {
	var matches []code
	isGuard := func(guard policy.Guard) bool { return guard.Resource == g.target.Resource }
	byLabel, namespace := g.isNamespace(), place{value{code: "dyn(namespaceObject)"}, nil, shape.Of(resource.Namespaces)}
	for _, m := range g.policy.Match {
		if !m.Covers(g.target.Resource, apiserver.Update) && !slices.ContainsFunc(m.Guards, isGuard) {
			continue
		}
		byLabel = byLabel || apiserver.Terms(&m.ObjectSelector) != nil
		inNamespace := or("namespaceObject == null", selects(&m.NamespaceSelector, namespace))
		if g.isNamespace() {
			inNamespace = selects(&m.NamespaceSelector, g.oldObject())
		}
		matches = append(matches, and(selects(&m.ObjectSelector, g.oldObject()), inNamespace))
	}
	if !byLabel || !apiserver.CarriesParent(g.target.Resource) {
		return yes
	}
	return g.variable("was_selected", func() code { return or(matches...) })
}

// message gives one line.
func (g *generator) message(q *engine.Require, v view, fallback string) code {
	plain := quote(fallback)
	if v.item.code != "" {
		name := v.item.at("name")
		named := codef("%s + strings.quote(size(name) > 63 ? name.substring(0, 63) : name) + %s",
			quote(string(v.item.code)+" "), quote(": "+fallback))
		plain = let("name", name.or("''"), choose("type(name) == string && name != ''", named, plain))
	}
	if q.Message == nil {
		return plain
	}
	if text, constant := q.Message.Constant(); constant {
		return choose(code(strconv.FormatBool(text != "")), quote(display.Line(text)), plain)
	}
	line := g.scalar(q.Message, v, false).code.atom() + `.replace('\n', ' ').replace('\r', ' ').replace('\t', ' ')`
	if literals, _ := q.Message.Parts(); strings.Join(literals, "") != "" {
		return line
	}
	return let("line", line, choose("line != ''", "line", plain))
}

// A loop goes over one list on the way to what each visits.
type loop struct {
	list code
	item place
}

// loopsOver returns the loops of the present rule's each, from the outermost.
func (g *generator) loopsOver(object place) (loops []loop) {
	_, builtin := resource.Parent(g.target.Resource).Builtin()
	switch {
	case g.rule.EachTemplate, g.rule.EachContainer && !builtin:
		g.refuse("it looks for the pod templates of a custom resource; give each the path of the list")
		return nil
	case g.rule.EachContainer:
		spec := podSpecOf(object)
		return []loop{{containersOf(spec), spec.at(pod.Regular).item(expr.Container)}}
	case g.rule.EachItem == nil:
		return nil
	}
	at := object
	for _, step := range g.rule.EachItem.Steps {
		if !step.Items {
			at = at.at(step.Key)
			continue
		}
		l := loop{itemsOf(at), at.item(code(fmt.Sprint("outer", len(loops)+1)))}
		if step.Key != "" {
			l.list = codef("%s.filter(%s, %s)", l.list, l.item.code, g.picks(step, l.item, quote(step.Value)))
		}
		loops, at = append(loops, l), l.item
	}
	return append(loops, loop{itemsOf(at), at.item(expr.Item)})
}

// itemsOf gives no items for what is not a list.
func itemsOf(list place) code {
	if list.shape.Kind == shape.List {
		return list.or("[]")
	}
	return let("found", dyn(list.or("[]")), "type(found) == list ? found : dyn([])")
}

// picks holds if an item is one that a step such as [name=app] leads to.
func (g *generator) picks(step engine.Step, item place, wanted code) code {
	field := item.at(step.Key)
	switch asText(field.shape).Kind {
	case shape.String:
		return and(field.exists(), field.must()+" == "+wanted)
	case shape.Struct, shape.Map, shape.List:
		g.refuse("it picks items by %s, which is %s", step.Key, field.shape.Kind)
	}
	return and(field.exists(), codef("string(%s) == %s", field.must(), wanted))
}

func podSpecOf(object place) place {
	for _, keys := range [][]string{{"spec", "template"}, {"spec", "jobTemplate", "spec", "template"}, {"template"}} {
		if spec := object.at(keys...).at("spec"); spec.shape.Type == "PodSpec" {
			return spec
		}
	}
	return object.at("spec")
}

// refusal is one validation for all the rules, because the API server reports only the first that fails.
// Unless it is lenient, an error in any rule is an error of the whole, as a fault is in the webhook.
func (g *generator) refusal(verdicts []verdict, lenient bool) validation {
	var counts, kept, messages []code
	var fallbacks []string
	for _, v := range verdicts {
		switch prefix := fmt.Sprintf("rule %q: ", v.rule.Name); {
		case !v.warns:
			counts, kept = append(counts, v.count), append(kept, v.count+" == 0")
			messages = append(messages, codef("%s.map(line, %s + line)", v.messages.atom(), quote(prefix)))
			fallbacks = append(fallbacks, prefix+v.fallback)
		case v.mayFail && !lenient:
			counts = append(counts, "0 * "+v.count)
		}
	}
	refusal := validation{fallback: fmt.Sprintf("policy %q, %s", g.policy.Name, strings.Join(fallbacks, "; or "))}
	if refusal.holds = or(g.isMirrorPod(), and(kept...)); !lenient && counts != nil {
		refusal.holds = join(counts, " + ") + " == 0"
		if g.isMirrorPod() != no {
			refusal.holds = let("broken", join(counts, " + "), or("broken == 0", g.isMirrorPod()))
		}
	}
	if messages != nil {
		refusal.message = limited(quote(fmt.Sprintf("policy %q, ", g.policy.Name)) + " + " + join(messages, " + ").atom() + ".join('; ')")
	}
	return refusal
}

// warnings returns a validation for each rule that can warn.
func (g *generator) warnings(verdicts []verdict) (warnings []validation) {
	for _, v := range verdicts {
		prefix, warns := fmt.Sprintf("policy %q, rule %q: ", g.policy.Name, v.rule.Name), yes
		if q, _ := v.rule.Action.(*engine.Require); g.policy.Warn && !q.Warn {
			prefix = fmt.Sprintf("policy %q would refuse this: rule %q: ", g.policy.Name, v.rule.Name)
		}
		if !v.warns {
			warns = g.isMirrorPod()
		}
		if warns != no {
			message := limited(quote(prefix) + " + " + v.messages.atom() + ".join('; ')")
			warnings = append(warnings, validation{or(not(warns), v.count+" == 0"), message, prefix + v.fallback})
		}
	}
	return warnings
}

// limited cuts a message short, where the API server would drop it.
func limited(message code) code {
	return let("text", message, "size(text) > 4096 ? text.substring(0, 4093) + '...' : text")
}
