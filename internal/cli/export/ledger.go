package export

import (
	"slices"
	"strings"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/shape"
)

// A ledger holds what each rule reads and writes.
//
// The API server runs a mutating policy twice. It calls a webhook again only if something else has changed
// the object. So the two agree only if a second pass changes nothing, and the ledger is how that is known.
type ledger struct{ entries []*ledgerEntry }

type ledgerEntry struct {
	rule   *engine.Rule
	reads  []read
	writes []write
	// refilled are the fields that the API server fills in between the passes, within what the rule wrote.
	refilled []path
	// mayFail is set if an expression that the rule depends on can fail.
	mayFail bool
}

type read struct {
	path path
	by   reader
	// arrived is set if it is of the object as it arrived, and across if it may go from one item of an each to others.
	arrived, across bool
}

type reader int

const (
	inWhen reader = iota
	inValue
	// inGate is a read that can only turn the whole policy off.
	inGate
	inEach
	inSafeguard
)

type write struct {
	path    path
	removes bool
	// whole is set for a part of a value that is written as a whole.
	whole bool
	// replaces is set if what was there loses the fields that the new value lacks.
	replaces bool
	// tentative is set if the webhook may take it out again, after the last rule.
	tentative bool
	// derived is set if it only takes out what the API server will work out again.
	derived bool
	first   bool
	sidecar bool
}

func (l *ledger) begin(rule *engine.Rule) { l.entries = append(l.entries, &ledgerEntry{rule: rule}) }
func (l *ledger) present() *ledgerEntry   { return l.entries[len(l.entries)-1] }
func (l *ledger) noteWrite(w write)       { l.present().writes = append(l.present().writes, w) }

func (l *ledger) noteRead(p path, by reader) {
	l.present().reads = append(l.present().reads, read{path: p, by: by})
}

// look returns a place that a safeguard depends on.
func (l *ledger) look(p place, keys ...string) place {
	p = p.at(keys...)
	l.noteRead(p.path, inSafeguard)
	return p
}

func (l *ledger) noteExpression(t translation, by reader, item place) {
	e := l.present()
	e.mayFail = e.mayFail || t.mayFail
	for _, p := range t.reads {
		e.reads = append(e.reads, read{path: p, by: by, across: item.code != "" && t.usesObject})
	}
	for _, p := range t.arrived {
		e.reads = append(e.reads, read{path: p, by: by, arrived: true})
	}
}

// noteGate is for what goes by the object as it arrived.
func (l *ledger) noteGate(when translation, exemptions []policy.Exemption) {
	when.reads, when.arrived = nil, slices.Concat(when.reads, when.arrived)
	l.noteExpression(when, inGate, place{})
	for _, exemption := range exemptions {
		if !slices.Contains(exemption.Rules, l.present().rule.Name) {
			continue
		}
		for _, term := range apiserver.Terms(exemption.ObjectSelector) {
			l.present().reads = append(l.present().reads, read{path: path{"metadata", "labels", term.Key}, by: inWhen, arrived: true})
		}
	}
}

func (e *ledgerEntry) wrote(p path, matters func(write) bool) bool {
	return slices.ContainsFunc(e.writes, func(w write) bool { return w.path.overlaps(p) && matters(w) })
}

func anyWrite(write) bool     { return true }
func isRemoval(w write) bool  { return w.removes }
func isOwn(w write) bool      { return !w.sidecar && !w.derived }
func notSidecar(w write) bool { return !w.sidecar }

// earlierWriter returns the name of a rule before the present one that wrote at a path, or "".
func (l *ledger) earlierWriter(p path, matters func(write) bool) string {
	for _, e := range l.entries[:len(l.entries)-1] {
		if e.wrote(p, matters) {
			return e.rule.Name
		}
	}
	return ""
}

// fieldsWrittenIn returns the fields of the value at a path that some rule writes, or writes in.
func (l *ledger) fieldsWrittenIn(holder ...string) (fields []string) {
	for _, e := range l.entries {
		for _, w := range e.writes {
			if len(w.path) > len(holder) && w.path.overlaps(holder) && w.path[len(holder)] != membership {
				fields = append(fields, strings.Split(w.path[len(holder)], "|")...)
			}
		}
	}
	slices.Sort(fields)
	return slices.Compact(fields)
}

func (m *mutation) checkSecondPass() {
	const twice = "the API server runs the policy twice, and the second pass could give another result"
	for i, e := range m.entries {
		m.rule = e.rule
		for j, other := range m.entries {
			for _, r := range e.reads {
				switch {
				case j == i && m.feedsOnItself(i, r):
					m.refuse("it reads %s, which it also changes; %s", r.path, twice)
				case j != i && r.arrived && isUpsetBy(r, e.mayFail, other, j > i):
					m.refuse("it reads %s as the object arrived, and rule %q changes that; %s", r.path, other.rule.Name, twice)
				case j != i && isUpsetBy(r, e.mayFail, other, j > i):
					m.refuse("it depends on %s, which the later rule %q changes; %s, so put that rule first",
						r.path, other.rule.Name, twice)
				case r.by <= inValue && slices.ContainsFunc(other.refilled, r.path.overlaps):
					m.refuse("it reads %s, where the API server adds defaults to what rule %q writes; %s", r.path, other.rule.Name, twice)
				case j < i && r.by != inEach && !r.arrived && other.wrote(r.path, func(w write) bool { return w.tentative }):
					m.refuse("it reads %s, which Graft may yet take out of what rule %q wrote", r.path, other.rule.Name)
				}
			}
			for _, w := range e.writes {
				switch {
				case j <= i:
				case w.tentative && other.wrote(w.path, anyWrite):
					m.refuse("Graft may take out %s after the last rule, and rule %q writes there too", w.path, other.rule.Name)
				case w.removes && !w.derived && m.isItem(w.path) && other.wrote(w.path, func(w write) bool { return !w.removes }):
					m.refuse("it removes items at %s that rule %q may add again; %s", w.path, other.rule.Name, twice)
				}
			}
		}
	}
}

// feedsOnItself reports whether a rule could do more on a second pass, because of what it did on the first.
// A when that has turned false does no harm, if it cannot fail instead, and no earlier rule undoes this one.
func (m *mutation) feedsOnItself(at int, r read) bool {
	e := m.entries[at]
	switch {
	case r.by >= inEach || !e.wrote(r.path, anyWrite):
		return false
	case r.by == inValue, r.across, r.arrived && r.by == inWhen && m.rule.HasEach():
		return true
	case e.mayFail && e.wrote(r.path, func(w write) bool { return w.removes || w.replaces }):
		return true
	}
	return r.by == inWhen && slices.ContainsFunc(m.entries[:at], func(earlier *ledgerEntry) bool {
		return slices.ContainsFunc(e.writes, func(w write) bool { return earlier.wrote(w.path, notSidecar) })
	})
}

func isUpsetBy(r read, mayFail bool, other *ledgerEntry, isLater bool) bool {
	switch r.by {
	case inGate:
		return mayFail && other.wrote(r.path, isRemoval)
	case inEach:
		return isLater && other.wrote(r.path, func(w write) bool { return !w.removes && len(w.path) <= len(r.path) })
	case inSafeguard:
		// One more container can only give a safeguard one more reason, when it is too late.
		return isLater && other.wrote(r.path, func(w write) bool { return !w.derived && (!other.addsSidecar() || w.path[1] == "volumes") })
	default:
		return (isLater || r.arrived) && other.wrote(r.path, anyWrite)
	}
}

func (e *ledgerEntry) addsSidecar() bool { return addsSidecar(e.rule) }

func addsSidecar(rule *engine.Rule) bool {
	_, is := rule.Action.(*engine.Sidecar)
	return is
}

// isItem reports whether a path ends at the items of a list.
func (m *mutation) isItem(p path) bool {
	s, isItem := m.object.shape, false
	for _, step := range p {
		key, _, _ := strings.Cut(step, "|")
		if isItem = s.Kind == shape.List; isItem {
			s = s.Elem
		} else {
			s = fieldOf(s, key)
		}
	}
	return isItem
}
