package export

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/yamldoc"
)

const (
	// Label is on every exported object. Its value is the policy's name.
	Label = "graft.sh/exported-from"
	// DigestAnnotation says which version of the policy an object is from.
	DigestAnnotation = "graft.sh/policy-digest"
)

// Digests identify one policy in a file that loads, whatever its comments, layout and copies. An export carries
// the first. The second is of the policy if it were enforced, since Graft may keep under mode: Warn one that is exported.
func Digests(file []byte, name string) (digests [2]string) {
	documents, _ := yamldoc.Parse(file, engine.FileLimits())
	for _, document := range documents {
		if yamldoc.Get(document, "name").Value != name {
			continue
		}
		ignored := []string{"copies", "mode"}
		digests[1] = digestOf(document, ignored)
		digests[0] = digests[1]
		if mode := yamldoc.Get(document, "mode"); mode != nil && strings.EqualFold(mode.Value, "Warn") {
			digests[0] = digestOf(document, ignored[:1])
		}
	}
	return digests
}

func digestOf(document *yaml.Node, ignored []string) string {
	kept := &yaml.Node{Kind: yaml.MappingNode}
	for key, value := range yamldoc.Pairs(document) {
		if !slices.Contains(ignored, key.Value) {
			kept.Content = append(kept.Content, key, value)
		}
	}
	sum := sha256.Sum256(yamldoc.Format(kept))
	return hex.EncodeToString(sum[:8])
}
