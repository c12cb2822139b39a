package main

import (
	"bytes"
	"encoding/pem"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

const license = "Apache-2.0"

// writeImages writes an archive for this machine, and an OCI layout for all.
func (r release) writeImages() error {
	index := mutate.IndexMediaType(empty.Index, types.OCIImageIndex)
	var images []v1.Image
	for _, platform := range r.platforms {
		architecture, isLinux := strings.CutPrefix(platform, "linux/")
		if !isLinux {
			continue
		}
		image, err := r.buildImage(architecture)
		if err == nil && architecture == runtime.GOARCH {
			err = tarball.WriteToFile(filepath.Join(out, "graft-image.tar"), r.image, image)
		}
		if err != nil {
			return err
		}
		images = append(images, image)
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add:        image,
			Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: architecture}},
		})
	}
	folder, err := layout.Write(filepath.Join(out, "graft-oci"), empty.Index)
	if err != nil {
		return err
	}
	tag := layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": r.version})
	if len(images) == 1 { // some scanners cannot read an index within the layout's own
		return folder.AppendImage(images[0], tag, layout.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}))
	}
	return folder.AppendIndex(index, tag)
}

// buildImage makes what the Dockerfile makes.
func (r release) buildImage(architecture string) (v1.Image, error) {
	binary, err := os.ReadFile(program("linux/" + architecture))
	if err != nil {
		return nil, err
	}
	var roots []byte
	for root := range bundle.Roots() {
		// Leave out roots that are trusted only under a constraint, since a PEM file cannot express
		// one.
		if root.Constraint == nil {
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	content, err := archive([]file{
		{"etc/", 0o755, nil}, {"etc/ssl/", 0o755, nil}, {"etc/ssl/certs/", 0o755, nil},
		{"etc/ssl/certs/ca-certificates.crt", 0o644, roots}, {"graft", 0o755, binary},
	})
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer))
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.ConfigFile(base, &v1.ConfigFile{
		OS: "linux", Architecture: architecture, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			User: "65532:65532", Entrypoint: []string{"/graft"}, Cmd: []string{"serve"},
			Labels: map[string]string{
				"org.opencontainers.image.title":       "Graft",
				"org.opencontainers.image.description": "A Kubernetes mutating admission webhook that looks after its own TLS",
				"org.opencontainers.image.version":     r.version,
				"org.opencontainers.image.licenses":    license,
			},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layer)
}
