// Dist builds a release into dist/, with no Docker and no registry. The same
// source and Go version give the same bytes.
package main

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
)

const out = "dist"

type release struct {
	version   string
	image     name.Tag
	platforms []string
}

func main() {
	log.SetFlags(0)
	var r release
	flag.StringVar(&r.version, "version", "", "the release's version")
	image := flag.String("image", "", "the image's name and tag")
	platforms := flag.String("platforms", "linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64", "what to build for")
	flag.Parse()
	r.platforms = strings.Fields(*platforms)
	if _, err := version.ParseSemantic(r.version); err != nil {
		log.Fatalf("VERSION must be a semantic version, which a chart needs: %v", err)
	}
	var err error
	r.image, err = name.NewTag(*image)
	if err != nil || !strings.HasSuffix(*image, ":"+r.image.TagStr()) {
		log.Fatalf("IMG must be a name and a tag, such as registry.example/graft:%s, not %q", r.version, *image)
	}
	if own := "linux/" + runtime.GOARCH; !slices.Contains(r.platforms, own) {
		log.Fatalf("PLATFORMS must include %s, for the image", own)
	}
	for _, step := range []func() error{
		clean, r.buildPrograms, writePlugin, r.writeSBOM, r.writeImages, r.writeManifests, r.writeChart, copyCompanions, writeChecksums,
	} {
		if err := step(); err != nil {
			log.Fatal(err)
		}
	}
	log.Printf("Wrote %s/ for %s", out, r.image)
}

func clean() error {
	if err := os.RemoveAll(out); err != nil {
		return err
	}
	return os.Mkdir(out, 0o755) //nolint:gosec // a release is public
}

func write(name string, data []byte) error {
	return writeFile(filepath.Join(out, name), data, 0o644)
}

func writeFile(path string, data []byte, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil { //nolint:gosec // a release is public
		return err
	}
	return os.WriteFile(path, data, mode)
}

// copyCompanions copies what a user needs beside the programs. It keeps their places, so that the links between them work.
func copyCompanions() error {
	for _, name := range []string{
		"README.md", "CHANGELOG.md", "CONTRIBUTING.md", "LICENSE", "docs", "examples/cookbook", "examples/air-gap", "examples/gitops",
		"config/default", "config/uninstall", "config/helm-plugin", "config/policies", "config/components",
		"config/policy.schema.json", "config/test.schema.json", "config/chart/values.yaml",
	} {
		if err := eachFile(".", name, write); err != nil {
			return err
		}
	}
	return nil
}

func (r release) writeManifests() error {
	for name, dir := range map[string]string{"install.yaml": "config/default", "uninstall.yaml": "config/uninstall"} {
		text, err := r.render(dir)
		if err != nil {
			return fmt.Errorf("%s: %w", dir, err)
		}
		if err := write(name, text); err != nil {
			return err
		}
	}
	return nil
}

func (r release) render(dir string) ([]byte, error) {
	options := krusty.MakeDefaultOptions()
	options.Reorder = krusty.ReorderOptionUnspecified
	resources, err := krusty.MakeKustomizer(options).Run(filesys.MakeFsOnDisk(), dir)
	if err != nil {
		return nil, err
	}
	text, err := resources.AsYaml()
	if err != nil {
		return nil, err
	}
	return replaceOnce(text, "image: graft:dev\n", "image: "+r.image.String()+"\n")
}

// replaceOnce takes pairs of old and new text. Each old text must occur once.
func replaceOnce(data []byte, pairs ...string) ([]byte, error) {
	text := string(data)
	for pair := range slices.Chunk(pairs, 2) {
		if strings.Count(text, pair[0]) != 1 {
			return nil, fmt.Errorf("expected %q exactly once", pair[0])
		}
		text = strings.Replace(text, pair[0], pair[1], 1)
	}
	return []byte(text), nil
}

// eachFile visits the files at and below a path within a folder, in the order of their names.
func eachFile(dir, path string, visit func(name string, data []byte) error) error {
	folder := os.DirFS(dir)
	return fs.WalkDir(folder, path, func(name string, item fs.DirEntry, err error) error {
		if err != nil || item.IsDir() {
			return err
		}
		data, err := fs.ReadFile(folder, name)
		if err != nil {
			return err
		}
		return visit(name, data)
	})
}

func writeChecksums() error {
	var sums []byte
	err := eachFile(out, ".", func(name string, data []byte) error {
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(data), name)
		return nil
	})
	if err != nil {
		return err
	}
	return write("SHA256SUMS", sums)
}
