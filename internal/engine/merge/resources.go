package merge

import (
	"slices"
	"strings"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
)

// fitResourceDefaults keeps each request within its limit.
func (d *draft) fitResourceDefaults() {
	for _, side := range [...]string{"requests", "limits"} {
		for _, amount := range slices.Clone(d.fragment.At("resources", side).Children()) {
			if d.writes("resources", side, amount.Key()) != nil {
				d.fitAmount(d.podSpec(), side, amount.Key())
			}
		}
	}
}

func (d *draft) fitAmount(spec *jsontree.Node, side, name string) {
	container := d.target.Get("name").Str()
	if podLevel := spec.Get("resources"); podLevel.At("requests", name).Exists() || podLevel.At("limits", name).Exists() {
		d.prune(d.edit("resources", side, name))
		d.warnf("container %q: no default for %s.%s, since the Pod has its own budget", container, side, name)
		return
	}
	request, limit := d.result("resources", "requests", name), d.result("resources", "limits", name)
	exact := apiserver.NeedsEqualLimit(name)
	if !request.Exists() || !limit.Exists() {
		if exact && !limit.Exists() {
			d.prune(d.edit("resources", side, name))
			d.warnf("container %q: no default for requests.%s, which needs an equal limit", container, name)
		}
		return
	}
	requested, okRequest := apiserver.ReadQuantity(request)
	allowed, okLimit := apiserver.ReadQuantity(limit)
	if order := requested.Cmp(allowed); !okRequest || !okLimit || order == 0 || (order < 0 && !exact) {
		return
	}
	wanted, bound, boundName := request, limit, "limit"
	if side == "limits" {
		wanted, bound, boundName = limit, request, "request"
	}
	d.warnf("container %q: %s.%s is %s, to match its %s, and not the default %s",
		container, side, name, amountText(bound), boundName, amountText(wanted))
	d.edit("resources", side).Set(name, bound)
}

func amountText(amount *jsontree.Node) string { return strings.Trim(amount.JSON(), `"`) }
