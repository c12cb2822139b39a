package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"strings"
	"time"
)

// A file goes into an archive.
type file struct {
	name string
	mode int64
	data []byte
}

// archive returns a gzipped tar with no times and no owners.
func archive(files []file) ([]byte, error) {
	var buffer bytes.Buffer
	compressor := gzip.NewWriter(&buffer)
	writer := tar.NewWriter(compressor)
	for _, f := range files {
		header := &tar.Header{Name: f.name, Mode: f.mode, Size: int64(len(f.data)), ModTime: time.Unix(0, 0)}
		if err := writer.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := writer.Write(f.data); err != nil {
			return nil, err
		}
	}
	err := errors.Join(writer.Close(), compressor.Close())
	return buffer.Bytes(), err
}

func (r release) writeChart() error {
	edits := map[string][]string{
		"Chart.yaml": {
			"# make dist fills in the release's version.\nversion: 0.0.0-dev", "version: " + r.version,
			"appVersion: dev", fmt.Sprintf("appVersion: %q", r.image.TagStr()),
		},
		// The image's tag goes in appVersion and not in values.yaml. Otherwise helm upgrade
		// --reuse-values would keep the old image.
		"values.yaml": {"repository: graft", "repository: " + strings.TrimSuffix(r.image.String(), ":"+r.image.TagStr())},
	}
	var files []file
	err := eachFile("config/chart", ".", func(name string, data []byte) error {
		data, err := replaceOnce(data, edits[name]...)
		files = append(files, file{"graft/" + name, 0o644, data})
		return err
	})
	if err != nil {
		return fmt.Errorf("config/chart: %w", err)
	}
	chart, err := archive(files)
	if err != nil {
		return err
	}
	return write("graft-"+r.version+".tgz", chart)
}
