package export

import (
	"fmt"
	"strings"
)

// A mutating policy can refuse a request only by failing, and under failurePolicy: Ignore not even so. There it marks
// the object with an annotation, and a validating policy refuses what is marked.

// fault is an error that shows a text. CEL has no function for that.
func (m *mutation) fault(text code) code {
	return codef("dyn({})[%s + %s]", quote(fmt.Sprintf("policy %q, rule %q: ", m.policy.Name, m.rule.Name)), text)
}

// refused is the object after the present rule has refused it.
func (m *mutation) refused(message code) code {
	if m.match.FailsClosed() {
		return m.fault(message)
	}
	m.marks = true
	earlier := codef("%s.?refusal.optMap(text, text + '; ').orValue(%s)", m.now.code, quote(fmt.Sprintf("policy %q, ", m.policy.Name)))
	return union(m.now.code+".transformMap(k, v, k != 'refusal', v)",
		codef("{'refusal': %s + %s + %s}", earlier, quote(fmt.Sprintf("rule %q: ", m.rule.Name)), message))
}

func (m *mutation) markKey() string { return "refused.graft.sh/" + m.policy.Name }

// mark is the patch for an object that is refused.
func (m *mutation) mark() code {
	return codef("(has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}])"+
		" + [JSONPatch{op: 'add', path: %s, value: %s.refusal}]",
		quote("/metadata/annotations/"+strings.ReplaceAll(m.markKey(), "/", "~1")), m.now.code)
}

func (m *mutation) isUnmarked() validation {
	now, before := m.object.at("metadata", "annotations", m.markKey()), m.oldObject().at("metadata", "annotations", m.markKey())
	return validation{
		holds:   or(not(now.exists()), and("oldObject != null", now.code+" == "+before.code)),
		message: codef("string(%s)", now.must()), fallback: fmt.Sprintf("policy %q refuses this", m.policy.Name),
	}
}
