package main

import (
	"archive/zip"
	"bytes"
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

const module = "graft.sh/graft"

func program(platform string) string {
	path := filepath.Join(out, "graft-"+strings.ReplaceAll(platform, "/", "-"))
	if strings.HasPrefix(platform, "windows/") {
		path += ".exe"
	}
	return path
}

// buildPrograms builds the source as a published version of its module. Only then does Go write that version
// into a program, where scanners look for it. It uses a module cache of its own, since Go takes what a
// cache holds under a version for final.
func (r release) buildPrograms() error {
	scratch, err := os.MkdirTemp("", "graft-dist-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	if err := r.publish(scratch); err != nil {
		return err
	}
	settings, err := exec.CommandContext(context.Background(), "go", "env", "GOMODCACHE", "GOPROXY").Output()
	if err != nil {
		return err
	}
	cache, proxy, _ := strings.Cut(strings.TrimSpace(string(settings)), "\n")
	for _, platform := range r.platforms {
		log.Printf("Building for %s", platform)
		system, architecture, _ := strings.Cut(platform, "/")
		path, err := filepath.Abs(program(platform))
		if err != nil {
			return err
		}
		cmd := exec.CommandContext(context.Background(), "go", "build", "-trimpath", "-buildvcs=false", "-mod=mod", "-modcacherw",
			"-ldflags", "-s -w -X main.release="+r.version, "-o", path, module+"/cmd/graft")
		cmd.Dir = scratch
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+system, "GOARCH="+architecture, "GOWORK=off", "GONOSUMDB="+module,
			"GOMODCACHE="+filepath.Join(scratch, "cache"),
			fmt.Sprintf("GOPROXY=file://%s/proxy,file://%s/cache/download,%s", scratch, cache, proxy))
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("building for %s: %w\n%s", platform, err, output)
		}
	}
	return nil
}

// publish makes a folder a module that requires this version, with a module proxy in it that has that.
func (r release) publish(folder string) error {
	version, files := "v"+r.version, map[string][]byte{}
	var archive bytes.Buffer
	writer := zip.NewWriter(&archive)
	for _, path := range []string{"go.mod", "go.sum", "cmd", "internal", "pkg"} {
		err := eachFile(".", path, func(name string, data []byte) error {
			if name == path {
				files[name] = data
			}
			entry, err := writer.Create(module + "@" + version + "/" + name)
			if err == nil {
				_, err = entry.Write(data)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	if err := writer.Close(); err != nil {
		return err
	}
	at := "proxy/" + module + "/@v/" + version
	files[at+".zip"], files[at+".mod"], files[at+".info"] = archive.Bytes(), files["go.mod"], fmt.Appendf(nil, `{"Version":%q}`, version)
	files["go.mod"] = bytes.Replace(files["go.mod"], []byte("module "+module), []byte("module release\nrequire "+module+" "+version), 1)
	for name, data := range files {
		if err := writeFile(filepath.Join(folder, name), data, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// writePlugin gives the program for Linux the name under which kubectl finds it.
func writePlugin() error {
	return os.Link(program("linux/"+runtime.GOARCH), filepath.Join(out, "kubectl-graft"))
}
