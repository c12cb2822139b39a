package policystore

import (
	"cmp"
	"fmt"
)

// A Trial tells whether a ConfigMap that is being applied would fit beside the policies in force.
// Its policies are to replace those of the same names, and whatever else it holds.
type Trial struct {
	room Room
	// staying are the policies in force that nothing has replaced so far.
	staying       map[string]size
	before, added size
	inForce       map[string]Version
	// changed is the memory of the versions that are new. For a moment they are held beside the old.
	changed     int
	tooMuchText bool
}

// Try begins a Trial of the files of one ConfigMap.
func (c *Compiler) Try(now *Resolution, files []File) *Trial {
	t, configMap := &Trial{room: c.room, inForce: now.InForce, staying: map[string]size{}}, files[0].ConfigMap
	for name, version := range now.InForce {
		t.before = t.before.plus(version.size)
		if version.ConfigMap != configMap {
			t.staying[name] = version.size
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
	delete(t.staying, v.Policy.Name)
	t.added = t.added.plus(v.size)
	if t.inForce[v.Policy.Name].Text != v.Text {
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
	after := t.added
	for _, size := range t.staying {
		after = after.plus(size)
	}
	if err := cmp.Or(checkStored(t.before, after), t.checkMemory(after)); err != nil {
		return err
	}
	if most := t.room.Memory + t.room.Spare; t.changed > 0 && t.before.memory+t.changed > most {
		return noRoom(fmt.Sprintf("the old and the new versions together would take more than %d MiB of memory; "+
			"change fewer policies at a time, or raise Graft's memory limit", most>>20))
	}
	return nil
}

func (t *Trial) checkMemory(after size) error {
	if after.memory > max(t.before.memory, t.room.Memory) {
		return t.room.errMemory()
	}
	return nil
}
