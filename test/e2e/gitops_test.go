//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"graft.sh/graft/internal/rig"
)

// A repository is a copy of the example, which an Argo CD on this machine follows.
type repository struct {
	site
	dir string
}

func (r repository) git(args ...string) string {
	return strings.TrimSpace(rig.Try(rig.Run(r.T, "git", append([]string{"-C", r.dir, "-c", "user.name=test", "-c", "user.email=test@corp.example"}, args...)...)).Must(r.T))
}

func (r repository) edit(file, old, replacement string) {
	path := filepath.Join(r.dir, "examples/gitops", file)
	text, _ := os.ReadFile(path) // a new file is empty
	rig.Must(r.T, rig.ExpectText(string(text), old))
	rig.Must(r.T, os.WriteFile(path, []byte(strings.Replace(string(text), old, replacement, 1)), 0o600))
}

func (r repository) commit() {
	r.git("add", ".")
	r.git("commit", "-m", "Edit")
}

func (r repository) awaitSync() {
	r.kubectl("-n", "argocd", "annotate", "--overwrite", "application/platform", "argocd.argoproj.io/refresh=normal")
	rig.Await(r.T, "Argo CD", func() error {
		status := r.kubectl("-n", "argocd", "get", "application/platform", "-o",
			"jsonpath={.status.sync.revision} {.status.sync.status} {.status.health.status} {.status.operationState.phase} {.status.conditions}")
		return rig.ExpectText(status, r.git("rev-parse", "HEAD")+" Synced Healthy Succeeded")
	})
}

func TestGitOpsWithArgoCD(t *testing.T) {
	r := repository{at(t), rig.TempDir(t)}
	if _, err := rig.Run(t, "kubectl", "get", "appprojects", "default", "-n", "argocd"); err != nil {
		t.Fatalf("this needs an Argo CD whose repository server can read this machine's files: %v", err)
	}
	for _, folder := range []string{"config/default", "examples/gitops"} {
		rig.Must(t, os.CopyFS(filepath.Join(r.dir, folder), os.DirFS(rig.Path(t, folder))))
	}
	r.edit("shop/shop.yaml", "busybox:1.37", busybox)
	r.git("init")
	r.commit()
	namespace := r.namespace("till")
	r.kubectl("label", "namespace", namespace, "team=shop")
	whole := r.load(namespace, "grafted")
	t.Cleanup(func() {
		r.kubectl("-n", "argocd", "delete", "application/platform", "--ignore-not-found")
		r.kubectl("delete", "namespace", r.Home)
	})
	r.MustApply(t, strings.Replace(rig.Read(t, "examples/gitops/argocd/application.yaml"), "https://git.corp.example/platform.git", "file://"+r.dir, 1))
	r.awaitSync()
	if all, mutated := r.pods("shop", ""), r.pods("shop", "grafted"); len(all) != 3 || len(mutated) != 3 {
		t.Errorf("after a first sync, %d of %d Pods are mutated", len(mutated), len(all))
	}
	load := r.load(namespace, "grafted")
	for version := 1; version <= 3; version++ {
		r.edit("graft/policy.yaml", fmt.Sprintf(`"%d"`, version), fmt.Sprintf(`"%d"`, version+1))
		r.commit()
		r.awaitSync()
	}
	rig.Try(r.CLI("rotate", "--ca")).Must(t)
	r.edit("shop/widget.yaml", "", r.adopt(onCertManager(t)))
	r.edit("shop/kustomization.yaml", "- shop.yaml", "- shop.yaml\n- widget.yaml")
	r.commit()
	r.awaitSync()
	r.AwaitWidgets(t, namespace)
	r.edit("graft/kustomization.yaml", "patches:", "commonAnnotations: {release: next}\npatches:")
	r.commit()
	r.awaitSync()
	r.awaitDrained()
	r.AwaitStatus()
	load.ExpectPerfect()

	t.Log("the tool's own namespace is out of every entry")
	r.kubectl("label", "namespace", "argocd", "team=shop")
	if err := r.Admit(t.Context(), "argocd", "grafted"); !errors.Is(err, rig.ErrUnmutated) {
		t.Errorf("a Pod of Argo CD's gets: %v", err)
	}
	r.kubectl("-n", "argocd", "delete", "application/platform")
	r.expectGone(namespace)
	whole.ExpectNoFailure()
}
