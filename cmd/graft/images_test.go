package main

import (
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"graft.sh/graft/internal/rig"
)

func mirrorPolicy(t *testing.T, host, options string) string {
	return rig.TempFile(t, "policy.yaml", fmt.Sprintf(`apiVersion: graft.sh/v1
kind: Policy
name: p
match: [{resources: [pods]}]
rules:
- {name: agent, when: "has(object.metadata.labels)", sidecar: {container: {name: agent, image: "acme/agent:1"}}}
- {name: moved, each: containers, set: {image: "${container.image.replace('old.example/', '%[1]s/')}"}}
- {name: other, each: containers, when: "container.name == 'swapped'", set: {image: "acme/other:2"}}
- name: mirror
  images: {docker.io: "%[1]s/hub"}
  %s`, host, options))
}

func TestImagesListsWhatPodsWouldPull(t *testing.T) {
	got := graft(t, `
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {template: {metadata: {labels: {a: b}}, spec: {
  initContainers: [{name: i, image: busybox}], containers: [{name: a, image: "docker.io/redis:7"}, {name: b, image: "quay.example/b:1"}],
  volumes: [{name: v, image: {reference: "acme/data:1"}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: p, annotations: {graft.sh/original-images: '{"a": "nginx:1", "c": "redis:7"}'}}, spec: {
  containers: [{name: a, image: "m.io/hub/library/nginx:1"}, {name: b, image: "m.io/hub/lost:1"}, {name: c, image: "quay.example/hidden:1"},
    {name: d, image: "old.example/d:1"}, {name: swapped, image: "quay.example/first:1"}, {name: e, image: local, imagePullPolicy: Never}],
  ephemeralContainers: [{name: debug, image: "redis:7"}]}}
---
{apiVersion: ray.io/v1, kind: RayCluster, metadata: {name: r}, spec: {groups: [{template: {spec: {containers: [{name: a, image: ray/ray}]}}}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: dns, namespace: kube-system}, spec: {containers: [{name: a, image: "coredns/coredns:1"}]}}`,
		"images", "-p", mirrorPolicy(t, "m.io", ""), "-").expect(t, exitFine)
	const pairs = `docker.io/acme/agent:1 m.io/hub/acme/agent:1
docker.io/acme/data:1 m.io/hub/acme/data:1
docker.io/acme/other:2 m.io/hub/acme/other:2
docker.io/library/busybox:latest m.io/hub/library/busybox:latest
docker.io/library/nginx:1 m.io/hub/library/nginx:1
docker.io/library/redis:7 m.io/hub/library/redis:7
docker.io/ray/ray:latest m.io/hub/ray/ray:latest
old.example/d:1 m.io/d:1
`
	const marked = `not rewritten: docker.io/coredns/coredns:1 (Pod kube-system/dns)
at the mirror, with no known source: m.io/hub/lost:1 (Pod default/p)
not rewritten: quay.example/b:1 (Deployment default/web)
not rewritten: quay.example/hidden:1 (Pod default/p)
`
	if got.stdout != pairs || got.stderr != marked {
		t.Errorf("got\n%s\nand\n%s", got.stdout, got.stderr)
	}
	graft(t, aPod, "images", "-p", mirrorPolicy(t, "m.io", "when: object.nope"), "-").expect(t, exitFailed, "no such key: nope", "may be incomplete")
}

func TestImagesAsksAMirrorThatHasALoginAndAPrivateCA(t *testing.T) {
	inner := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "ann" || password != "sesame" {
			w.Header().Set("WWW-Authenticate", `Basic realm="mirror"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		inner.ServeHTTP(w, r)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	host := strings.TrimPrefix(server.URL, "https://")
	push := func(repository string) string {
		image := rig.Try(random.Image(16, 1)).Must(t)
		rig.Must(t, remote.Write(rig.Try(name.ParseReference(host+"/hub/library/"+repository)).Must(t), image,
			remote.WithTransport(server.Client().Transport), remote.WithAuth(&authn.Basic{Username: "ann", Password: "sesame"})))
		return rig.Try(image.Digest()).Must(t).String()
	}
	logIn := func(login string) {
		config := fmt.Sprintf(`{"auths":{%q:{"auth":%q}}}`, host, base64.StdEncoding.EncodeToString([]byte(login)))
		t.Setenv("DOCKER_CONFIG", filepath.Dir(rig.TempFile(t, "config.json", config)))
	}
	ca := "--ca-file=" + rig.TempFile(t, "ca.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	images := func(options string, flags ...string) outcome {
		return graft(t, aPod, append([]string{"images", "-p", mirrorPolicy(t, host, options), "-"}, flags...)...)
	}
	digest := push("a")
	logIn("ann:wrong")
	images("", "--check", ca).expect(t, exitFailed, "refuses access")
	logIn("ann:sesame")
	images("", "--check").expect(t, exitFailed, "give it with --ca-file")
	if got := images("", "--check", ca).expect(t, exitFailed, "[2/2]", "lacks 1"); got.stdout != "docker.io/library/b:latest "+host+"/hub/library/b:latest\n" {
		t.Errorf("to copy: %s", got.stdout)
	}
	images("", "--lock", ca).expect(t, exitFailed, "b:latest: missing")
	push("b")
	images("", "--check", ca).expect(t, exitFine)
	pins := strings.ReplaceAll(images("", "--lock", ca).expect(t, exitFine, `"docker.io/library/a:latest": `+digest).stdout, "\n", "\n  ")

	t.Log("a pin holds when the tag moves")
	push("a")
	images(pins).expect(t, exitFine, "docker.io/library/a@"+digest+" "+host+"/hub/library/a@"+digest)
	images(pins, "--check", ca).expect(t, exitFine)
}

func TestImagesNeverCopiesTwoSourcesToOnePlace(t *testing.T) {
	const objects = `{apiVersion: example.com/v1, kind: Store, metadata: {name: s}, spec: {initContainers: [
		{name: a, image: "redis:7"}, {name: b, image: "old.example/hub/library/redis:7"}, {name: c, image: "nginx:1"}]}}`
	got := graft(t, objects, "images", "-p", mirrorPolicy(t, "m.io", ""), "-").
		expect(t, exitFailed, "docker.io/library/redis:7 is not the only source of m.io/hub/library/redis:7")
	if got.stdout != "docker.io/library/nginx:1 m.io/hub/library/nginx:1\n" {
		t.Errorf("to copy: %s", got.stdout)
	}
}
