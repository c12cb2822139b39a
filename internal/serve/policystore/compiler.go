package policystore

import (
	"context"

	"golang.org/x/sync/semaphore"
	"k8s.io/utils/lru"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/yamldoc"
)

// A Compiler turns files into versions. It works on one file at a time, since the memory budget
// has room for the YAML of only one.
type Compiler struct {
	room Room
	turn *semaphore.Weighted
}

// NewCompiler returns a Compiler that measures versions for a Room.
func NewCompiler(room Room) *Compiler {
	room.measured = lru.New(maxMeasured)
	return &Compiler{room, semaphore.NewWeighted(1)}
}

// Each calls take with each policy of a file, until that or the file gives an error.
func (c *Compiler) Each(ctx context.Context, file File, take func(Version) error) error {
	if err := c.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.turn.Release(1)
	texts := textsToSave(file.Text)
	for p, err := range engine.LoadEach(ctx, file.String(), []byte(file.Text)) {
		if err != nil {
			return err
		}
		v := Version{File: File{file.ConfigMap, file.Key, texts[0]}, Policy: p}
		texts = texts[1:]
		v.size = size{memory: p.Size + len(v.Text), saved: len(compress(map[string]record{p.Name: recordOf(v.File)}))}
		if err := take(v); err != nil {
			return err
		}
	}
	return nil
}

// maxRepeat is how many bytes of a file may be saved more than once.
const maxRepeat = 16 << 10

// textsToSave returns, for each policy of a file, a file that defines it. That is its own document,
// so that a file is saved once however many policies it has. A small file is saved as it was
// written, with its comments and line numbers.
func textsToSave(file string) []string {
	documents, _ := yamldoc.Parse([]byte(file), engine.FileLimits()) // loading reports the error
	texts := make([]string, len(documents))
	for i, document := range documents {
		texts[i] = file
		if (len(documents)-1)*len(file) > maxRepeat {
			texts[i] = string(yamldoc.Format(document))
		}
	}
	return texts
}
