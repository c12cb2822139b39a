package policystore

import (
	"cmp"
	"fmt"
)

// A Trial tells whether a ConfigMap that is being applied would fit beside the policies in force.
// Its policies are to replace those of the same names, and whatever else it holds.
type Trial struct {
	room          Room
	before, after inventory
	// added is the memory of its policies, and changed that of the new ones. For a moment those are held beside the old.
	added, changed int
	tooMuchText    bool
}

// Try begins a Trial of the files of one ConfigMap.
func (c *Compiler) Try(now *Resolution, files []File) *Trial {
	t, configMap := &Trial{room: c.room, before: inventory{}, after: inventory{}}, files[0].ConfigMap
	for name, version := range now.InForce {
		if t.before[name] = version.item(); version.ConfigMap != configMap {
			t.after[name] = version.item()
		}
	}
	text := textSize(files)
	for other, size := range now.text {
		if other != configMap {
			text += size
		}
	}
	t.tooMuchText = text > maxText
	return t
}

// Add takes in one of the ConfigMap's policies. It fails once there is no use in compiling more.
func (t *Trial) Add(v Version) error {
	t.after[v.Policy.Name] = item{new(v.Policy.Spec), v.Text, v.size} // a copy, so that the rules can be let go
	t.added += v.size.memory
	if t.before[v.Policy.Name].text != v.Text {
		t.changed += v.size.memory
	}
	return t.checkMemory(t.added)
}

// Hopeless reports whether the ConfigMap cannot fit, whatever else it holds.
func (t *Trial) Hopeless() bool { return t.tooMuchText || t.checkMemory(t.added) != nil }

// Err says why the policies that were added do not fit.
func (t *Trial) Err() error {
	if t.tooMuchText {
		return errText
	}
	if err := cmp.Or(t.room.checkStored(t.before, t.after, 0), t.checkMemory(t.after.size().memory)); err != nil {
		return err
	}
	if most := t.room.Memory + t.room.Spare; t.changed > 0 && t.before.size().memory+t.changed > most {
		return noRoom(fmt.Sprintf("the old and the new versions together would take more than %d MiB of memory; "+
			"change fewer policies at a time, or raise Graft's memory limit", most>>20))
	}
	return nil
}

func (t *Trial) checkMemory(after int) error {
	if after > t.room.Memory && after > t.before.size().memory {
		return t.room.errMemory()
	}
	return nil
}
