package merge

import (
	"slices"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
)

// displaceDefaults has what default rules gave a container give way to a set, as it would have if they had come after it.
func (d *draft) displaceDefaults() {
	if !d.Overwrite || d.Defaults == nil {
		return
	}
	d.displaceAmounts("limits", "requests", 1)
	d.displaceAmounts("requests", "limits", -1)
	wanted, own := d.fragment.Get(securityContext), d.target.Get(securityContext)
	escalation, nonRoot := own.Get("allowPrivilegeEscalation"), own.Get("runAsNonRoot")
	if (wanted.Get("privileged").True() || addsSysAdmin(wanted)) && escalation.False() && d.isDefault(escalation) {
		escalation.Remove()
	}
	if isRoot(wanted.Get("runAsUser")) && nonRoot.True() && d.isDefault(nonRoot) {
		nonRoot.Remove()
	}
}

// displaceAmounts gives each default on the other side the amount that is set, if the two compare in the wrong order.
func (d *draft) displaceAmounts(side, otherSide string, wrongOrder int) {
	others := d.target.At("resources", otherSide)
	for _, wanted := range d.fragment.At("resources", side).Children() {
		other := others.Get(wanted.Key())
		bound, okBound := apiserver.ReadQuantity(wanted)
		amount, okAmount := apiserver.ReadQuantity(other)
		if okBound && okAmount && amount.Cmp(bound) == wrongOrder && d.isDefault(other) {
			others.Set(wanted.Key(), wanted)
		}
	}
}

func (d *draft) isDefault(value *jsontree.Node) bool {
	for ; value != d.target; value = value.Parent() {
		if slices.Contains(d.Defaults, value) {
			return true
		}
	}
	return false
}
