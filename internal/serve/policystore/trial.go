package policystore

import "cmp"

// A Trial tells whether a ConfigMap that is being applied would fit beside the policies in force.
// Its policies are to replace those of the same names, and whatever else it holds.
type Trial struct {
	room Room
	// staying are the policies in force that nothing has replaced so far.
	staying       map[string]size
	before, added size
	tooMuchText   bool
}

// Try begins a Trial of the files of one ConfigMap.
func (c *Compiler) Try(now *Resolution, files []File) *Trial {
	t, configMap := &Trial{room: c.room, staying: map[string]size{}}, files[0].ConfigMap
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
	return cmp.Or(checkStored(t.before, after), t.checkMemory(after))
}

func (t *Trial) checkMemory(after size) error {
	if after.memory > max(t.before.memory, t.room.Memory) {
		return t.room.errMemory()
	}
	return nil
}
