package engine

import (
	"cmp"
	"encoding/json"
	"regexp"
	"sync"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/image"
	"graft.sh/graft/internal/kube/pod"
)

var plainRecord = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pod.PlainRecord) })

// An original is the name that an image had before the present rule.
type original struct {
	name string
	// onlyPinned is set if the rule only added a digest. An earlier request may have brought it to the mirror.
	onlyPinned bool
}

// recordOriginals writes down the names that the present rule has rewritten. It keeps what is recorded of the
// other images, which an earlier pass or request may have rewritten.
func (r *run) recordOriginals() {
	defer clear(r.originals)
	if len(r.originals) == 0 || !r.leeway.Fields.Has("metadata") {
		return
	}
	for _, template := range r.templates(r.request.Object) {
		recorded, record, changed := pod.Originals(template), map[string]string{}, false
		if len(recorded) > 0 && !plainRecord().MatchString(template.At("metadata", "annotations", pod.OriginalImages).Str()) {
			clear(recorded)
		}
		for _, at := range pod.Images(template.Get("spec")) {
			was, rewritten := r.originals[at.Holder]
			name := cmp.Or(was.name, recorded[at.Key()])
			if was.onlyPinned && image.IsMoved(recorded[at.Key()], was.name) {
				name = recorded[at.Key()]
			}
			if name != "" {
				record[at.Key()] = name
			}
			changed = changed || rewritten
		}
		if changed {
			text, _ := json.Marshal(record) // strings always marshal
			template.Ensure("metadata", "annotations").Set(pod.OriginalImages, jsontree.Text(string(text)))
		}
	}
}
