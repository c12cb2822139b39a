// Package manifest reads Kubernetes objects and policies from files, folders
// and standard input.
package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"graft.sh/graft/internal/yamldoc"
)

// A Reader reads the paths of one command line.
type Reader struct {
	// Home, if set, is Graft's namespace. A policy ConfigMap in another one is passed over.
	Home string
	// Stdin is read for the path "-".
	Stdin io.Reader
	// Warn is called for each piece of input that was skipped or corrected.
	Warn func(message string)

	// Charts are the Helm charts that were passed over, and Kustomizations the folders whose objects kustomize would change.
	Charts, Kustomizations []string

	stdinUsed bool
}

type file struct {
	name string
	data []byte
	// inFolder is set for a file that was found in a folder, and not named by the user. Folders hold
	// unrelated files too, so what is not recognised in one is skipped and is no error.
	inFolder bool
}

func (r *Reader) files(paths []string) ([]file, error) {
	var files []file
	for _, path := range paths {
		if path == "-" {
			if r.stdinUsed {
				return nil, errors.New("standard input can be read only once")
			}
			r.stdinUsed = true
			data, err := read(r.Stdin)
			if err != nil {
				return nil, fmt.Errorf("reading standard input: %w", err)
			}
			files = append(files, file{name: "stdin", data: data})
			continue
		}
		names, isFolder, err := r.expand(path)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			data, err := readFile(name)
			if err != nil {
				return nil, err
			}
			files = append(files, file{name, data, isFolder})
		}
	}
	return files, nil
}

// limits are those of a manifest. They leave room for the output of kubectl get -A in a large cluster.
var limits = yamldoc.Limits{Bytes: 64 << 20, Values: 2_000_000}

// read stops just past the limit, where the parser will refuse the text.
func read(from io.Reader) ([]byte, error) {
	return io.ReadAll(io.LimitReader(from, int64(limits.Bytes)+1))
}

func readFile(name string) ([]byte, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return read(f)
}

// expand returns a file, or the YAML and JSON files at any depth of a folder.
func (r *Reader) expand(path string) (names []string, isFolder bool, err error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []string{path}, false, nil //nolint:nilerr // reading it gives the better error
	}
	names, err = r.walk(path, map[string]bool{})
	if err == nil && names == nil && r.Charts != nil {
		err = errors.New(r.Unrendered()[0])
	} else if err == nil && names == nil {
		err = fmt.Errorf("%s holds no .yaml, .yml or .json file", path)
	}
	return names, true, err
}

// walk follows links, and enters each folder once.
func (r *Reader) walk(folder string, entered map[string]bool) (names []string, _ error) {
	resolved, err := filepath.EvalSymlinks(folder)
	if err != nil || entered[resolved] {
		return nil, err
	}
	if entered[resolved] = true; isChart(folder) {
		r.Charts = append(r.Charts, filepath.Clean(folder))
		return nil, nil
	}
	items, err := os.ReadDir(folder)
	for _, item := range items {
		path := filepath.Join(folder, item.Name())
		switch info, statErr := os.Stat(path); {
		case strings.HasPrefix(item.Name(), "."):
		case statErr == nil && info.IsDir():
			inner, innerErr := r.walk(path, entered)
			names, err = append(names, inner...), cmp.Or(err, innerErr)
		case slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))):
			names = append(names, path)
		}
	}
	return names, err
}

// ownFiles is for Graft's own kinds of file, which a chart may hold but is not searched for.
func (r *Reader) ownFiles(paths []string) ([]file, error) {
	known := len(r.Charts)
	files, err := r.files(paths)
	for i := known; err == nil && i < len(r.Charts); i++ {
		r.Warn(r.Charts[i] + " is a Helm chart, and is not searched; name the files in it")
	}
	return files, err
}

func isChart(folder string) bool {
	_, err := os.Stat(filepath.Join(folder, "Chart.yaml"))
	return err == nil
}

// Unrendered says, of each chart and kustomization so far, what to give in its place.
func (r *Reader) Unrendered() (advice []string) {
	for _, chart := range r.Charts {
		advice = append(advice, fmt.Sprintf("%s is a Helm chart; give the output of helm template %[1]s", chart))
	}
	for _, folder := range r.Kustomizations {
		const text = "kustomize would change or add to what is in %s; give the output of kubectl kustomize %[1]s"
		advice = append(advice, fmt.Sprintf(text, folder))
	}
	return advice
}
