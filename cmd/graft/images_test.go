package main

import (
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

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
	ann := authn.Basic{Username: "ann", Password: "sesame"}
	server := httptest.NewUnstartedServer(rig.Registry(ann))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	host := strings.TrimPrefix(server.URL, "https://")
	push := func(repository string) string {
		image := rig.Try(random.Image(16, 1)).Must(t)
		rig.Must(t, remote.Write(rig.Try(name.ParseReference(host+"/hub/library/"+repository)).Must(t), image,
			remote.WithTransport(server.Client().Transport), remote.WithAuth(&ann)))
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
	images("", "--check", ca).expect(t, exitFailed, "refuses access", "docker.io/library/a:latest "+host)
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

func TestImagesListsWhatOperatorsWouldRunOrSaysThatItCannot(t *testing.T) {
	policies := []string{"images", "-p", rig.Path(t, "config/policies/mirror"), "-p", rig.Path(t, "config/policies/tenant-id")}
	got := graft(t, `
{apiVersion: tekton.dev/v1, kind: Task, metadata: {name: t}, spec: {steps: [{image: "golang:1"}], params: [{default: "quay.example/param:1"}]}}
---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: runtimes.example.com},
  spec: {group: example.com, scope: Cluster, names: {kind: Runtime, plural: runtimes}}}
---
{apiVersion: example.com/v1, kind: Runtime, metadata: {name: r}, spec: {containers: [{name: a, image: "registry.example:5000/team/own:1",
  args: [--worker-image=quay.example/flag:1, --database=db.example:5432/x], env: [{name: RELATED_IMAGE_A, value: "quay.example/env:1"}]}]}}`,
		append(policies, "-")...).expect(t, exitFine, "no known source: registry.example:5000/team/own:1")
	var sources []string
	for line := range strings.Lines(got.stdout) {
		sources = append(sources, strings.Fields(line)[0])
	}
	if want := "[docker.io/library/golang:1 quay.example/env:1 quay.example/flag:1 quay.example/param:1]"; fmt.Sprint(sources) != want {
		t.Errorf("got %s, want %s", sources, want)
	}
	for object, want := range map[string]string{
		`{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {name: h}}`:                     "HelmRelease default/h: what it installs",
		`{apiVersion: tekton.dev/v1, kind: Task, metadata: {name: t}, spec: {steps: [{image: $(params.a)}]}}`: "is not an image name",
		`{apiVersion: a.example/v1, kind: A, metadata: {name: a}, spec: {image: {repository: a, tag: b}}}`:    "in parts",
	} {
		graft(t, object, append(policies, "-")...).expect(t, exitFailed, want)
	}
}

func TestAChartOrAKustomizationIsNamedAsNotExamined(t *testing.T) {
	folder, mirror := filepath.Dir(rig.TempFile(t, "pod.yaml", aPod)), rig.Path(t, "config/policies/mirror")
	write := func(name, text string) {
		rig.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(folder, name)), 0o700))
		rig.Must(t, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600))
	}
	write("kustomization.yaml", "resources: [pod.yaml]")
	graft(t, "", "images", "-p", mirror, folder).expect(t, exitFine)
	for _, text := range []string{"resources: [../base]", "{resources: [pod.yaml], images: [{name: a, newTag: b}]}"} {
		write("kustomization.yaml", text)
		graft(t, "", "images", "-p", mirror, folder).expect(t, exitFailed, "kubectl kustomize "+folder)
		graft(t, "", "preview", "-p", mirror, folder).expect(t, exitFine, "kubectl kustomize "+folder)
	}
	write("web/Chart.yaml", "{apiVersion: v2, name: web}")
	write("web/templates/a.yaml", "{{- if .Values.a }}: [")
	graft(t, "", "images", "-p", mirror, folder).expect(t, exitFailed, "helm template "+folder+"/web", "library/a:latest")
	graft(t, "", "preview", "-p", mirror, folder).expect(t, exitUsage, "helm template "+folder+"/web")
}

func TestARecordCountsOnlyIfThePoliciesLeadFromItToTheRealImage(t *testing.T) {
	const pod = `{apiVersion: v1, kind: Pod, metadata: {name: p, annotations: {graft.sh/original-images: '{"a": "%s"}'}}, spec: {containers: [{name: a, image: %q}]}}`
	const pair = "docker.io/library/redis:7 registry.example:5000/hub/library/redis:7\n"
	renamed := fmt.Sprintf(pod, "redis:7", "old.example/hub/library/redis:7")
	for _, c := range []struct {
		input, want string
		code        int
	}{
		{fmt.Sprintf(pod, "redis:7", "registry.example:5000/hub/library/redis:7"), pair, exitFine},
		{fmt.Sprintf(pod, "private.example/redis:7", "registry.example:5000/hub/library/redis:7"), "", exitFine},
		{fmt.Sprintf(pod, "private.example/secret:1", "redis:7"), pair, exitFine},
		{renamed, "", exitFailed},
		{renamed + "\n---\n" + fmt.Sprintf(pod, "", "redis:7"), pair, exitFine},
	} {
		if got := graft(t, c.input, "images", "-p", rig.Path(t, "config/policies/mirror"), "-").expect(t, c.code); got.stdout != c.want {
			t.Errorf("%s\ngives %q, want %q", c.input, got.stdout, c.want)
		}
	}
}

func TestTheCheckNoticesAPlatformThatTheMirrorLacks(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(server.Close)
	host := strings.TrimPrefix(server.URL, "http://")
	at := func(repository string) name.Reference {
		return rig.Try(name.ParseReference(host + "/hub/library/" + repository)).Must(t)
	}
	single := rig.Try(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: "amd64"})).Must(t)
	rig.Must(t, remote.Write(at("a"), single))
	rig.Must(t, remote.WriteIndex(at("b"), mutate.AppendManifests(empty.Index,
		mutate.IndexAddendum{Add: single, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "amd64"}}})))
	check := func(pod, platforms string) outcome {
		return graft(t, pod, "images", "-p", mirrorPolicy(t, host, ""), "-", "--check", "--platform", platforms)
	}
	check(aPod, "linux/amd64,windows/amd64").expect(t, exitFine)
	check(aPod, "linux/amd64,linux/arm64").expect(t, exitFailed, "missing for linux/arm64", "lacks 2")
	check(strings.Replace(aPod, "spec: {", "spec: {nodeSelector: {kubernetes.io/arch: amd64}, ", 1), "linux/amd64,linux/arm64").expect(t, exitFine)
}

func TestImagesFindsWhatAnOperatorIsHandedInAnyUsualWay(t *testing.T) {
	const pod = "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: a, image: a, %s}]}}"
	const custom = "{apiVersion: db.example/v1, kind: Cluster, metadata: {name: a}, spec: {%s}}"
	images := func(input string) outcome {
		return graft(t, input, "images", "-p", rig.Path(t, "config/policies/mirror"), "-")
	}
	for input, want := range map[string]string{
		fmt.Sprintf(pod, `args: ["--reloader=quay.io/a/b:1"]`):                                 "quay.io/a/b:1 ",
		fmt.Sprintf(pod, `args: [--proxy-image, "envoy/envoy:1"]`):                             "docker.io/envoy/envoy:1 ",
		fmt.Sprintf(pod, `env: [{name: RELATED_IMAGE_PG, value: "postgres:16"}]`):              "docker.io/library/postgres:16 ",
		fmt.Sprintf(pod, `env: [{name: A, value: "1=quay.io/a/b:1\n2=quay.io/a/b:2"}]`):        "quay.io/a/b:2 ",
		fmt.Sprintf(custom, `images: ["busybox:1"]`):                                           "docker.io/library/busybox:1 ",
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {CSI: "quay.io/a/b:1"}}`: "quay.io/a/b:1 ",
	} {
		images(input).expect(t, exitFine, want)
	}
	plain := images(fmt.Sprintf(pod, `args: [--cache=redis:6379, "--url=https://a.example/b:1"], env: [{name: IMAGE_SERVICE, value: "thumbs:80"}]`))
	if plain.expect(t, exitFine); strings.Count(plain.stdout, "\n") != 1 {
		t.Errorf("addresses are taken for images:\n%s", plain.stdout)
	}
	images(fmt.Sprintf(custom, `baseImage: quay.io/a/b, version: v2`)).expect(t, exitFailed, "in parts")
}

func TestImagesNamesTheNamespacesThatItAssumesAndFollowsLinks(t *testing.T) {
	folder := rig.TempDir(t)
	rig.Must(t, os.Symlink(filepath.Dir(rig.TempFile(t, "pod.yaml", aPod)), filepath.Join(folder, "linked")))
	rig.Must(t, os.Symlink(folder, filepath.Join(folder, "circle")))
	graft(t, "", "images", "-p", rig.Path(t, "config/policies/tracing"), folder).expect(t, exitFine, "not rewritten", "is not among the inputs")
}
