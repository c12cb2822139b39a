package export

import (
	"slices"
	"strings"

	"graft.sh/graft/internal/kube/celtree"
	"graft.sh/graft/internal/kube/shape"
)

// A value is code that gives a value or, if optional is set, an optional one.
type value struct {
	code     code
	optional bool
}

var absent = value{none, true}

func (v value) opt() code {
	if v.optional {
		return v.code.atom()
	}
	return codef("optional.of(%s)", dyn(v.code))
}

// entry is for the value of {?key: value}. The type checker needs to know that it is optional, which after an index it does not.
func (v value) entry() code {
	if strings.Contains(v.code.outline(), "[") {
		return codef("optional.none().or(%s)", v.code)
	}
	return v.code
}

func (v value) or(otherwise code) code {
	switch {
	case v == absent:
		return otherwise
	case v.optional:
		return codef("%s.orValue(%s)", v.code.atom(), otherwise)
	default:
		return v.code.atom()
	}
}

// must is for a value that is known to be there.
func (v value) must() code {
	if v.optional {
		return v.code.atom() + ".value()"
	}
	return v.code.atom()
}

func (v value) exists() code {
	switch {
	case v == absent:
		return no
	case v.optional:
		return v.code.atom() + ".hasValue()"
	default:
		return yes
	}
}

func either(condition code, then, otherwise value) value {
	switch {
	case condition == yes, then == otherwise:
		return then
	case condition == no:
		return otherwise
	case !then.optional && !otherwise.optional && isName(otherwise.code):
		return value{code: choose(condition, then.code, otherwise.code)}
	case !then.optional && !otherwise.optional:
		return value{code: choose(condition, dyn(then.code), dyn(otherwise.code))}
	default:
		return value{choose(condition, then.opt(), otherwise.opt()), true}
	}
}

// A place is a part of the object that is being admitted.
type place struct {
	value
	path  path
	shape *shape.Shape
}

func (p place) at(keys ...string) place {
	for _, key := range keys {
		next := place{value{p.code.atom(), p.optional || !isAlwaysThere(p.shape, key)}, p.path.to(key), fieldOf(p.shape, key)}
		mark := code("")
		if next.optional {
			mark = "?"
		}
		if celtree.IsPlainName(key) {
			next.code += "." + mark + code(key)
		} else {
			next.code += "[" + mark + quote(key) + "]"
		}
		if p.value == absent {
			next.value = absent
		}
		p = next
	}
	return p
}

// toward is [jsontree.Node.Toward].
func (p place) toward(keys []string) value {
	for _, key := range keys {
		if p.shape.Kind != shape.Any {
			p = p.at(key)
			continue
		}
		step := codef("%s.optFlatMap(v, type(v) == map ? dyn(v)[?%s] : optional.of(dyn(v)))", p.opt(), quote(key))
		p = place{value{step, true}, p.path.to(key), fieldOf(p.shape, key)}
	}
	return p.value
}

// item returns the item of a list that a loop's variable stands for.
func (p place) item(variable code) place {
	s := p.shape.Item()
	if s == nil {
		s = shape.Unknown
	}
	return place{value{code: variable}, p.path.to(anyStep), s}
}

// holding returns the same place, with another value in it.
func (p place) holding(v value) place {
	p.value = v
	return p
}

func fieldOf(s *shape.Shape, key string) *shape.Shape {
	if field := s.Field(key); field != nil {
		return field
	}
	return shape.Unknown
}

// isAlwaysThere reports whether every valid object has a field, even before the API server has filled in defaults.
func isAlwaysThere(holder *shape.Shape, key string) bool {
	switch field := fieldOf(holder, key); {
	case holder.Kind == shape.Map, field.Pointer:
		return false
	case field.Kind == shape.Struct:
		return slices.Contains([]string{"metadata", "spec", "template", "userInfo", "kind", "resource"}, key)
	default:
		return slices.Contains([]string{"PodSpec.containers", "Container.name", "Volume.name", "AdmissionRequest.operation"}, field.ID)
	}
}

// A change gives a member of a map a new value, or takes it out.
type change struct {
	key string
	value
}

// with returns the map at a place, or an empty one, with some changes.
func (p place) with(changes ...change) code {
	changes = slices.DeleteFunc(slices.Clone(changes), func(c change) bool { return c.value == p.at(c.key).value })
	base := p.or("{}")
	switch {
	case len(changes) == 0:
		return base
	case p.value == absent:
		return mapOf(changes)
	case len(changes) == 1 && !changes[0].optional && !p.at(changes[0].key).optional:
		return codef("%s.transformMap(k, v, %s)", base, choose("k == "+quote(changes[0].key), dyn(changes[0].code), "v"))
	}
	var keys []string
	for _, c := range changes {
		keys = append(keys, c.key)
	}
	isOther := "k != " + quote(keys[0])
	if len(keys) > 1 {
		isOther = not("k in " + quoteAll(keys...))
	}
	others := codef("%s.transformMap(k, v, %s, v)", base, isOther)
	if written := mapOf(changes); written != "{}" {
		return union(others, written)
	}
	return others
}

// union joins maps that have no key in common.
func union(a, b code) code { return listOf(dyn(a), dyn(b)) + ".transformMapEntry(i, part, part)" }

func mapOf(members []change) code {
	var entries []code
	for _, member := range members {
		switch {
		case member.value == absent:
		case member.optional:
			entries = append(entries, "?"+quote(member.key)+": "+member.entry())
		case len(members) == 1:
			entries = append(entries, quote(member.key)+": "+member.code)
		default:
			entries = append(entries, quote(member.key)+": "+dyn(member.code))
		}
	}
	return "{" + join(entries, ", ") + "}"
}
