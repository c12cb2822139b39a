package mutate

import (
	"errors"
	"slices"

	"graft.sh/graft/internal/engine/fieldpath"
	"graft.sh/graft/internal/yamldoc"
)

func compileRemove(c *compiler, source *ruleSource) (step, error) {
	var paths []fieldpath.Path
	var fields []string
	err := yamldoc.List(yamldoc.Scalar(func(text string) error {
		if text == "." && source.each == nil {
			return errors.New(`"." removes the item that each has reached, and the rule has no each`)
		}
		path, err := fieldpath.Parse(text, c.shape)
		paths, fields = append(paths, path), append(fields, path.First())
		return err
	}))(source.body)
	return step{fields: fields, apply: func(_ *run, t target) error {
		for _, path := range paths {
			if !t.allows(path.First()) {
				continue
			}
			for _, node := range slices.Backward(path.Find(t.node)) {
				node.Remove()
			}
		}
		return nil
	}}, err
}
