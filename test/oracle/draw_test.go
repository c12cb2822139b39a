package oracle

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
)

// neutralFields must make no difference to any case.
const neutralFields = `,"variables":[{"name":"kind","expression":"object.kind"}],"when":"variables.kind != 'Node'",` +
	`"exempt":[{"users":["nobody"]},{"objectSelector":{"matchLabels":{"exempt":"yes"}}}]`

// draw tries until it has a valid object, and a rule that loads and whose value some object may have.
func draw(t *testing.T, kinds []*kind, random *rand.Rand) *trial {
	c := &trial{t: t, kind: pick(random, kinds)}
	if random.IntN(3) == 0 {
		c.kind = kinds[0]
	}
	for c.control == nil {
		c.written = c.kind.generate(t, random).Clone()
		c.written.Ensure("metadata").Set("finalizers", jsontree.Literal(`["corp.example/hold"]`))
		stored, _ := address{c.kind.Name, plain, "control"}.try(t, c.written)
		c.control = stored.object
	}
	for c.policy == nil {
		if c.drawRule(random) {
			const text = `{"apiVersion":"graft.sh/v1","kind":"Policy","name":"p","match":[{"resources":[%q]}],"rules":[%s]%s}`
			more := pick(random, []string{"", "", "", neutralFields})
			if policies, err := engine.Load("p.yaml", fmt.Appendf(nil, text, c.kind, c.rule.JSON(), more)); err == nil {
				c.policy = policies[0]
			}
		}
	}
	return c
}

func (c *trial) drawRule(random *rand.Rand) (usable bool) {
	c.rule, c.value = jsontree.Literal(`{"name":"r"}`), nil
	c.action = pick(random, []string{"set", "set", "set", "default", "default", "default", "default", "append", "append", "remove", "remove", "sidecar", "images"})
	if c.action != "remove" && c.action != "images" && random.IntN(3) == 0 {
		c.rule.Set("first", jsontree.Literal("true"))
	}
	switch c.action {
	case "images":
		c.rule.Set("images", jsontree.Literal(`{"docker.io":"mirror.example/hub","*":"mirror.example/other"}`))
		c.rule.Set("record", jsontree.Literal(strconv.FormatBool(random.IntN(2) == 0)))
		return true
	case "sidecar":
		return c.drawSidecar(random)
	}
	v := pick(random, c.kind.values)
	for c.action == "append" && v.node.Kind() != jsontree.Array {
		if !slices.ContainsFunc(c.kind.values, func(v *value) bool { return v.node.Kind() == jsontree.Array }) {
			return false
		}
		v = pick(random, c.kind.values)
	}
	c.value = v
	if v.each != nil && v.each[len(v.each)-1] == pod.Regular {
		c.rule.Set("each", jsontree.Text("containers"))
	} else if v.each != nil {
		c.rule.Set("each", jsontree.Text(strings.Join(v.each, ".")))
	}
	if c.action == "remove" {
		c.rule.Append("remove", jsontree.Text(strings.Join(v.path, ".")))
		return c.kind.isOptional(c.t, v)
	}
	last := len(v.path) - 1
	c.rule.Ensure(c.action).Ensure(v.path[:last]...).Set(v.path[last], v.node)
	return c.kind.isValid(c.t, v)
}

// drawSidecar takes a container, with its volumes, from a sample.
func (c *trial) drawSidecar(random *rand.Rand) (usable bool) {
	donor := pod.Spec(pick(random, c.kind.objects))
	if donor == nil {
		return false
	}
	sidecar := c.rule.Ensure("sidecar")
	container := sidecar.Set("container", donor.Get(pod.Regular).Items()[0])
	container.Set("name", jsontree.Text("agent"))
	sidecar.Set("native", jsontree.Literal(strconv.FormatBool(random.IntN(2) == 0)))
	if donor.Get("volumes").Exists() && random.IntN(4) > 0 {
		sidecar.Set("volumes", donor.Get("volumes"))
	}
	return true
}
