package registration

import (
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/trust"
)

// reservedBundle is the room that each entry keeps for its caBundle. That is three of Graft's
// CAs: the old one, the new one, and one more for a fault in the middle of a rotation.
const reservedBundle = 3 * trust.CASize

// Size returns how many bytes a policy takes up in the fuller of the two configurations.
func Size(s Settings, p *policy.Spec) (size int) {
	for _, kind := range []webhookconfig.Kind{webhookconfig.Mutating, webhookconfig.Validating} {
		size = max(size, sizeOf(s.policyEntries(kind, []*policy.Spec{p})))
	}
	return size
}

func sizeOf(entries []webhookconfig.Entry) (size int) {
	for _, entry := range entries {
		size += entry.Size() + reservedBundle
	}
	return size
}
