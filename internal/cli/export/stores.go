package export

import (
	gopath "path"
	"slices"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/shape"
)

// stores is [apiserver.Stores], given that the wanted part is present.
func stores(stored place, w *wanted) code {
	s := w.shape
	switch {
	case s.Kind == shape.Quantity:
		return and(stored.exists(), codef("quantity(%s) == quantity(%s)", stored.must(), w.leaf))
	case w.kids == nil && s.Kind != shape.Struct:
		return codef("%s == %s", orDefault(stored), w.leaf)
	case isPlain(w):
		return codef("%s == %s", stored.or("dyn(null)"), dyn(w.literal()))
	case s.Kind == shape.List:
		terms := []code{codef("size(%s) == %s", stored.or("[]"), number(len(w.kids)))}
		for i, kid := range w.kids {
			terms = append(terms, stores(stored.item(codef("%s[%s]", stored.must(), number(i))), kid))
		}
		return and(terms...)
	}
	terms, keys := []code{stored.exists()}, []string{}
	for _, kid := range w.kids {
		terms = append(terms, choose(kid.present(), stores(stored.at(kid.key), kid), not(stored.at(kid.key).exists())))
		keys = append(keys, kid.key)
	}
	allowed := []code{"k in " + quoteAll(keys...)}
	for _, name := range s.FieldNames() {
		if refilled := isRefilled(s.Field(name), "v"); refilled != no && !slices.Contains(keys, name) {
			allowed = append(allowed, and("k == "+quote(name), refilled))
		}
	}
	return and(append(terms, codef("%s.all(k, v, %s)", stored.must(), or(allowed...)))...)
}

// isPlain reports whether a value is stored just as it is written.
func isPlain(w *wanted) bool {
	hasDefault := func(name string) bool { return isRefilled(w.shape.Field(name), "v") != no }
	return w.shape.Kind != shape.Quantity && w.isDropped() == no && !slices.ContainsFunc(w.shape.FieldNames(), hasDefault) &&
		!slices.ContainsFunc(w.kids, func(kid *wanted) bool { return !isPlain(kid) })
}

// isRefilled holds if a value is what the API server makes of an absent one.
func isRefilled(field *shape.Shape, v code) code {
	switch constant, varies := apiserver.DefaultOf(field); {
	case varies:
		return yes
	case constant == "":
		return no
	default:
		return v + " == " + scalarOf(jsontree.Literal(constant))
	}
}

// orDefault gives a value, or what the API server takes an absent one for.
func orDefault(p place) code {
	if constant, _ := apiserver.DefaultOf(p.shape); constant != "" {
		return p.or(scalarOf(jsontree.Literal(constant)))
	}
	if p.shape.Pointer {
		return p.or("dyn(null)")
	}
	return p.or(zeroOf(p.shape))
}

// sameItem is [apiserver.SameItem].
func sameItem(list *shape.Shape, stored place, w *wanted) code {
	if list.ByValue {
		return stores(stored, w)
	}
	var terms []code
	for _, key := range list.Keys {
		field := stored.at(key)
		switch given := w.at(key); {
		case key == "mountPath" && given.known() != nil:
			return cleanPath(field) + " == " + quote(cleaned(given.constant.Str()))
		case key == "mountPath":
			return cleanPath(field) + " == " + cleanPath(field.holding(given.value()))
		case given == nil:
			terms = append(terms, orDefault(field)+" == "+orDefault(field.holding(absent)))
		default:
			terms = append(terms, orDefault(field)+" == "+given.leaf)
		}
	}
	return and(terms...)
}

// cleaned returns one spelling of a mount's path.
func cleaned(mountPath string) string { return gopath.Clean(mountPath) }

// cleanPath is like cleaned. A name goes if some later .. climbs out of it.
func cleanPath(p place) code {
	const stays = "name != '..' && names.all(to, _, to <= from ||" +
		" names.transformList(k, other, from < k && k <= to, other == '..' ? -1 : 1).sum() >= 0)"
	resolved := let("names", "text.split('/').filter(name, !(name in ['', '.']))",
		"(text.startsWith('/') ? '/' : '') + names.transformList(from, name, "+stays+", name).join('/')")
	return let("text", p.or("''"), choose("text.matches('^(/[^/.][^/]*)+$')", "text", resolved))
}
