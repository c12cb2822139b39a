package manifest

import (
	"math"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"graft.sh/graft/internal/yamldoc"
)

// A Document is the text between two lines of ---, and the objects in it.
type Document struct {
	// Text starts with its ---, if it has one.
	Text    string
	Objects []Object
}

var documentStart = regexp.MustCompile(`^---(\s|$)`)

// Documents is like Objects, for a command that passes its input on.
func (r *Reader) Documents(paths []string) (all []Document, _ error) {
	files, err := r.files(paths)
	if err != nil {
		return nil, err
	}
	for _, f := range files {
		nodes, err := yamldoc.Parse(f.data, limits)
		if err != nil {
			return nil, yamldoc.InFile(f.name, err)
		}
		text, _ := yamldoc.UTF8(f.data) // it has parsed
		var lines []string
		c, number := converter{Reader: r, file: f}, 0
		finish := func() error {
			for ; len(nodes) > 0 && nodes[0].Line <= number; nodes = nodes[1:] {
				if err := c.add(nodes[0], schema.GroupVersionKind{}); err != nil {
					return yamldoc.InFile(f.name, err)
				}
			}
			all = append(all, Document{strings.Join(lines, ""), c.objects})
			lines, c.objects = nil, nil
			return nil
		}
		for line := range strings.Lines(string(text)) {
			if documentStart.MatchString(line) && lines != nil {
				if err := finish(); err != nil {
					return nil, err
				}
			}
			lines, number = append(lines, line), number+1
		}
		number = math.MaxInt
		if err := finish(); err != nil {
			return nil, err
		}
	}
	return all, nil
}
