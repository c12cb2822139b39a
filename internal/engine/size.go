package engine

import (
	"fmt"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/yamldoc"
)

// A few lines of YAML can compile to a great deal, since each rule is compiled for each resource.
// So the compiler estimates the memory as it goes, and stops at a limit. The estimates are the same
// on every machine, and a test holds them above what the heap shows. They bound the time too.
const (
	// MaxPolicySize and maxFileSize bound the estimate for one policy, and for those of one file.
	MaxPolicySize = 16 << 20
	maxFileSize   = 64 << 20

	// What each part takes up, in bytes.
	policySize = 2 << 10
	targetSize = 2 << 10
	callSize   = 16 << 10
	ruleSize   = 256
	nodeSize   = 140
	stepSize   = 160
	shapeSize  = 4 << 10
)

// FileLimits returns the limits on the text of a policy file.
func FileLimits() yamldoc.Limits { return yamldoc.Limits{Bytes: 4 << 20, Values: 100_000} }

// charge adds to the policy's size. Once it has failed, it always does.
func (c *compiler) charge(bytes int) error {
	c.policy.Size += bytes
	if c.policy.Size > MaxPolicySize {
		return fmt.Errorf("%w: the policy would take more than %d MiB of memory; split it, or match fewer resources",
			yamldoc.ErrTooLarge, MaxPolicySize>>20)
	}
	return c.ctx.Err()
}

// sizeOfSpec covers all of a policy but its rules.
func sizeOfSpec(document *yaml.Node, spec *policy.Spec) int {
	size := policySize + callSize*len(spec.Calls)
	for _, match := range spec.Match {
		size += targetSize * len(match.Targets)
	}
	for key, value := range yamldoc.Pairs(document) {
		if key.Value != "rules" {
			size += sizeOfNode(value)
		}
	}
	return size
}

// sizeOfRule covers a rule for one resource, without its expressions.
func sizeOfRule(node *yaml.Node) int { return ruleSize + sizeOfNode(node) }

func sizeOfNode(node *yaml.Node) int {
	size := nodeSize + 2*len(node.Value)
	for _, child := range node.Content {
		size += sizeOfNode(child)
	}
	return size
}
