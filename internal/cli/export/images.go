package export

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/engine/expr"
	"graft.sh/graft/internal/kube/pod"
)

// rewriteImages works in steps, each a variable: the images that may change, their new names by key, and the object.
func (m *mutation) rewriteImages(action *engine.Images) {
	open := yes
	if m.rule.HasEach() {
		open = m.isSpecOpen()
	}
	runs := choose(m.gate(open), m.isSpecOpen().unless(m.rule.HasEach()), no)
	found := m.ruleVariable("images", choose(runs, dyn(m.findImages()), "dyn([])"))
	newName := let("name", parseImage("image.name"), m.newName(action))
	renamed := m.ruleVariable("renamed", dyn(codef("%s.transformMapEntry(i, image, %s)", found,
		let("result", newName, "result == image.name ? {} : {image.key: result}"))))
	hasChanges := codef("size(%s) > 0", renamed)
	m.advance("after", hasChanges, m.editContainers(func(list place) code {
		container := list.item("container")
		m.noteWrite(write{path: container.path.to("image")})
		return mapItems(list, container, value{code: choose("container.name in "+renamed,
			dyn(codef("container.transformMap(k, v, k == 'image' ? %s[container.name] : v)", renamed)), "container")})
	}))
	if m.isDebug() {
		return
	}
	if !m.rule.HasEach() {
		m.advance("volumes", codef("%s.exists(key, key.startsWith('volumes/'))", renamed), m.renameVolumes(renamed))
	}
	if action.Record {
		m.advance("recorded", hasChanges, m.record(action, found, renamed))
	}
}

// findImages lists the images that the rule may rewrite, each as its key and its name.
func (m *mutation) findImages() code {
	spec, old := m.spec(), m.oldObject().at("spec")
	container, volume := spec.at(pod.Regular).item(expr.Container), spec.at("volumes").item("volume")
	container.path[1] = bothLists
	containers := containersOf(spec)
	if m.isDebug() {
		containers = spec.at(pod.Ephemeral).or("[]")
	}
	isPulled := func(holder place, policy string) code { return not(m.look(holder, policy).is("'Never'")) }
	takes := m.isNew(expr.Container)
	if m.rule.HasEach() {
		takes = and(takes, m.when(container))
	}
	m.noteRead(container.path.to(membership), inEach)
	name, reference := m.look(container, "image").or("''"), m.look(volume, "image", "reference").or("''")
	keeps, keepsVolume := no, no
	if m.isUpdate() {
		keeps = codef("%s.exists(e, e.name == container.name && e.?image == container.?image)", containersOf(old))
		keepsVolume = codef("%s.exists(e, e.name == volume.name && e.?image.?reference == volume.?image.?reference)",
			old.at("volumes").or("[]"))
	}
	if takes != yes {
		containers += codef(".filter(container, %s)", takes)
	}
	found := codef("%s.map(container, %s, {'key': dyn(container.name), 'name': dyn(%s)})",
		containers, and(isPulled(container, "imagePullPolicy"), not(keeps)), name)
	if m.isDebug() || m.rule.HasEach() {
		return found
	}
	return found + codef(" + %s.map(volume, %s, {'key': dyn('volumes/' + volume.name), 'name': dyn(%s)})", spec.at("volumes").or("[]"),
		and("has(volume.image)", isPulled(volume.at("image"), "pullPolicy"), not(keepsVolume)), reference)
}

func (m *mutation) renameVolumes(renamed code) code {
	volumes := m.spec().at("volumes")
	m.noteWrite(write{path: volumes.path.to(anyStep, "image", "reference"), whole: true})
	edited := codef("%s.map(volume, %s[?'volumes/' + volume.name].optMap(name, dyn(%s)).orValue(volume))", volumes.must(), renamed,
		"volume.transformMap(k, v, k == 'image' ? dyn(v.transformMap(field, was, field == 'reference' ? name : was)) : v)")
	return m.now.with(change{"spec", value{code: m.spec().with(change{"volumes", value{code: edited}})}})
}

// newName gives the name to pull in place of image.name, whose parts are in name.
func (m *mutation) newName(action *engine.Images) code {
	prefixes, rest := action.Mirrors.Table()
	const full = "name.registry + '/' + name.repository"
	// The repository at the mirror, or the same one.
	moved := code("full")
	if rest != "" {
		moved = quote(rest+"/") + ` + name.registry.findAll('[^\\[\\]:]+').join('-') + '/' + name.repository`
	}
	byLength := func(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b)) }
	for _, from := range slices.SortedFunc(maps.Keys(prefixes), byLength) {
		to := prefixes[from]
		if host, _, _ := strings.Cut(to, "/"); host == "docker.io" && action.Pins != nil {
			m.refuse("it has pins, and a mirror on docker.io")
		}
		result := codef("%s + full.substring(%s)", quote(to), number(len(from)))
		switch {
		case to == from:
			result = "full"
		case strings.Contains(from, "/") && !strings.Contains(to, "/"):
			result = choose("full == "+quote(from), quote(to+"/")+" + name.repository", result)
		}
		moved = choose(codef("(full + '/').startsWith(%s)", quote(from+"/")), result, moved)
	}
	result := code("moved == full ? image.name : moved + name.version").atom()
	if action.Pins != nil {
		var pins []code
		for _, name := range slices.Sorted(maps.Keys(action.Pins)) {
			pins = append(pins, quote(name)+": "+quote("@"+action.Pins[name]))
		}
		result += codef(" + {%s}[?moved + (name.version == '' ? ':latest' : name.version)].orValue('')", join(pins, ", "))
	}
	kept := no
	if action.Keep != nil {
		kept = codef("[dyn(image.name), dyn(full), dyn(full + ':' + name.tag), "+
			"dyn(full + (name.version == '' ? ':latest' : name.version))].exists(spelling, %s)", isListed("spelling", action.Keep))
	}
	return let("full", full, choose(or("name.registry == ''", "image.name.matches('^sha256:[0-9a-f]{12,64}$')", kept),
		"image.name", let("moved", moved, result)))
}

// record gives the object with the annotation of original images.
func (m *mutation) record(action *engine.Images, found, renamed code) code {
	annotations := m.now.at("metadata", "annotations")
	text := m.look(annotations, pod.OriginalImages)
	m.noteWrite(write{path: text.path})
	// These are the keys and values in turn, with their quotes.
	tokens := m.ruleVariable("record", dyn(let("text", text.or("''"),
		choose(codef("text.matches(%s)", quote(pod.PlainRecord)), `text.findAll('"[^"]*"').map(token, token.replace('"', ''))`, "[]"))))
	recorded := codef("([''] + %s.transformList(i, token, i %% 2 == 1 && %s[i - 1] == key, string(token)))", tokens, tokens)
	original := codef("%s.filter(image, image.key == key)[0].name", found)
	if action.Pins != nil {
		// If the rule only adds a digest, an earlier request may have brought the image to the mirror.
		isMoved := codef("[%s, %s].map(name, %s).map(name, name.registry == '' ? '' : name.repository.find('[^/]*$') + name.version)",
			"dyn(recorded)", "dyn(was)", parseImage("name"))
		original = let("was", original, choose(
			and(renamed+"[key].startsWith(was + '@')", let("pair", isMoved, "pair[0] == pair[1]")), "dyn(recorded)", "was"))
	}
	name := let("recorded", let("names", recorded, "names[size(names) - 1]"), choose("key in "+renamed, original, "dyn(recorded)"))
	keys := codef("%s.map(c, string(c.name)) + %s.map(volume, has(volume.image), 'volumes/' + string(volume.name))",
		containersOf(m.spec()), m.spec().at("volumes").or("[]"))
	// CEL has no sort, so each key is put where its rank says.
	sorted := let("keys", keys, let("ranks", "keys.map(key, size(keys.filter(other, other < key)))",
		"keys.transformList(rank, _, rank in ranks, keys[ranks.indexOf(rank)])"))
	entry := let("name", name, `name == '' ? '' : '"' + key + '":"' + name + '"'`)
	json := codef("'{' + %s.map(key, %s).filter(entry, entry != '').join(',') + '}'", sorted, entry)
	edited := annotations.with(change{pod.OriginalImages, value{code: m.ruleVariable("originals", json)}})
	return m.now.with(change{"metadata", value{code: m.now.at("metadata").with(change{"annotations", value{code: edited}})}})
}
