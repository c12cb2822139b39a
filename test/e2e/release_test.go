//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/rig"
)

func (s site) helm(args ...string) string {
	s.T.Helper()
	return rig.Try(rig.Run(s.T, "helm", append(args, "--namespace", s.Home)...)).Must(s.T)
}

// A release is what users install from.
type release struct{ manifest, uninstall, chart string }

// released returns the files of dist/ if E2E_DIST says that its image is loaded,
// and makes the site use its CLI. Otherwise it returns their sources.
func released(s site) release {
	if os.Getenv("E2E_DIST") == "" {
		render := func(dir string) string { return rig.TempFile(s.T, "manifest.yaml", rig.Kustomize(s.T, dir)) }
		return release{render("config/default"), render("config/uninstall"), "config/chart"}
	}
	withCLI := *s.Cluster
	withCLI.Binary = rig.Path(s.T, fmt.Sprintf("dist/graft-%s-%s", runtime.GOOS, runtime.GOARCH))
	s.Cluster = &withCLI
	chart := rig.Try(filepath.Glob(rig.Path(s.T, "dist/graft-*.tgz"))).Must(s.T)[0]
	return release{rig.Path(s.T, "dist/install.yaml"), rig.Path(s.T, "dist/uninstall.yaml"), chart}
}

func byName(t *testing.T, manifest string) map[string]*unstructured.Unstructured {
	objects := map[string]*unstructured.Unstructured{}
	for _, object := range rig.Parse(t, manifest) {
		objects[object.GetKind()+"/"+object.GetName()] = object
	}
	return objects
}

func TestTheChartGivesTheObjectsOfTheManifests(t *testing.T) {
	s := at(t)
	r := released(s)
	for manifest, args := range map[string][]string{
		string(rig.Try(os.ReadFile(r.manifest)).Must(t)):      {r.chart},
		rig.Kustomize(t, "test/e2e/testdata/every-component"): {"config/chart", "--set", "monitoring.enabled=true,networkPolicy.enabled=true,autoscaling.enabled=true"},
	} {
		render := func() string { return s.helm(append([]string{"template", "graft"}, args...)...) }
		first := render()
		// Only the chart knows the service account's name for the FlowSchema.
		want, got := byName(t, strings.Replace(manifest, "name: '*'", "name: graft", 1)), byName(t, first)
		delete(want, "Namespace/"+home) // Helm makes that itself
		for name, object := range want {
			if !equality.Semantic.DeepEqual(object, got[name]) {
				t.Errorf("the chart gives\n%s\nand the manifests\n%s", rig.Try(yaml.Marshal(got[name])).Must(t), rig.Try(yaml.Marshal(object)).Must(t))
			}
		}
		if len(got) != len(want) || render() != first {
			t.Errorf("the chart gives %d objects for %d, or renders differently the second time", len(got), len(want))
		}
	}
}

func TestTheChartsValuesTakeEffect(t *testing.T) {
	s := at(t)
	s.helm("lint", "--strict", "config/chart")
	for values, want := range map[string][]string{
		"hostNetwork=true,ports.webhook=10250":                                                                      {"maxSurge: 0", "--port=10250", "containerPort: 10250"},
		"certificates.externalSecret=company,certificates.caGrace=2h":                                               {`"--secret=company","--ca-grace=2h","--external-certs"`},
		"excludeNamespaces={a,b-*},imagePullSecrets[0].name=pull":                                                   {"--exclude-namespaces=a,b-*", `"kube-system","a","b-*"`, "- name: pull"},
		"rbac.extraRules[0].verbs={get},trafficDistribution=PreferSameZone":                                         {"- verbs:\n  - get", "trafficDistribution: PreferClose"},
		"terminationGracePeriodSeconds=15,extraArgs={--drain-timeout=10s}":                                          {"terminationGracePeriodSeconds: 15", `image: "graft:dev"`},
		"global.imageRegistry=r.lan,image.repository=old.io/a/graft,image.digest=sha256:" + strings.Repeat("0", 64): {`"r.lan/a/graft:dev@sha256:000`},
		"commonLabels.a=b,podLabels.c=d,podAnnotations.e=f":                                                         {"  labels:\n    a: b", "        a: b", "        c: d", "        e: f", "matchLabels:\n      app"},
		"presets.baseline=true,presets.lineage-flux.enabled=true,presets.restricted=false,recordChanges=true":       {"name: baseline", `"helmreleases"`, "--record-changes"},
		"presets.tracing.image=a/b:1,presets.image-check.url=https://a.lan,presets.mirror.registry=r.lan/p":         {`image: \"a/b:1\"`, `url: \"https://a.lan\"\n    timeout`, `r.lan/p/other\"\n"`},
		"presets.mirror.registry=r.lan,presets.mirror.pullSecret=own":                                               {"secrets/own", `"resourceNames":["own"]`, "- name: own"},
		"policies.inline.kind=Policy":                                                                               {`policy.yaml: "kind: Policy"`},
	} {
		rig.Must(t, rig.ExpectText(s.helm("template", "graft", "config/chart", "--kube-version", "1.31.0", "--set", values), want...))
	}
	if old := s.helm("template", "graft", "config/chart", "--kube-version", "1.30.0", "--set", "trafficDistribution=PreferClose"); strings.Contains(old, "trafficDistribution") {
		t.Error("a cluster that lacks trafficDistribution is given it")
	}
	for _, values := range []string{
		"replicaCount=3", "certificates.caLifetime=1y", "certificates.caSettle=0s", "certificates.externalSecret=s,certificates.caLifetime=1h",
		"ports.probes=8080", "excludeNamespaces={a-}", "nodeSelector.infra=true", "autoscaling.enabled=true,autoscaling.minReplicas=8",
		"terminationGracePeriodSeconds=10", "policies.wrapped.kind=ConfigMap",
		"presets.mirror=true", "presets.miror.registry=r.lan", `presets.mirror.registry=a"b`, "presets.lineage=true,presets.lineage-flux=true",
	} {
		if _, err := rig.Run(t, "helm", "template", "config/chart", "--set", values); err == nil {
			t.Errorf("the chart takes %s", values)
		}
	}
	for _, name := range []string{"my.graft", strings.Repeat("a", 47)} {
		if _, err := rig.Run(t, "helm", "template", name, "config/chart"); err == nil {
			t.Errorf("the chart takes the name %s", name)
		}
	}
	if strings.Contains(rig.Try(rig.Run(t, "helm", "template", "config/chart", "-n", "kube-system")).Must(t), "ResourceQuota") {
		t.Error("the chart would cap the critical Pods of kube-system")
	}
	notes := s.helm("install", "team", "config/chart", "--dry-run=client", "--set", "hostNetwork=true,replicas=1,networkPolicy.enabled=true")
	rig.Must(t, rig.ExpectText(notes, "validatingwebhookconfiguration team\n", "every upgrade is an outage", "apply no NetworkPolicy"))
}

func TestTheChartWorksAsASubchart(t *testing.T) {
	parent := filepath.Dir(rig.TempFile(t, "Chart.yaml", "{apiVersion: v2, name: parent, version: 1.0.0, dependencies: [{name: graft, version: 0.0.0-dev}]}"))
	rig.Must(t, os.CopyFS(filepath.Join(parent, "charts/graft"), os.DirFS(rig.Path(t, "config/chart"))))
	rig.Must(t, rig.ExpectText(at(t).helm("template", parent, "--set", "graft.enabled=true,global.imageRegistry=r.lan,global.other=1"), `"r.lan/graft:dev"`))
	if off := at(t).helm("template", parent, "--set", "graft.enabled=false,graft.monitoring.enabled=true"); strings.Contains(off, "kind:") {
		t.Errorf("turned off, it gives:\n%s", off)
	}
}

func (s site) expectGone(namespace string) {
	s.T.Helper()
	rig.Await(s.T, "Graft to be gone", func() error {
		err := s.Admit(s.T.Context(), namespace, "grafted")
		return rig.Expect(errors.Is(err, rig.ErrUnmutated) && len(s.Configs()) == 0, "a Pod got: %v", err)
	})
}

func TestTheReleasesManifestInstallsAndUninstalls(t *testing.T) {
	s := at(t)
	r, namespace := released(s), s.namespace("by-manifest")
	load := s.load(namespace, "grafted")
	t.Cleanup(func() { s.kubectl("delete", "-f", r.manifest, "--ignore-not-found") })
	s.kubectl("apply", "-f", r.manifest)
	rig.Must(t, s.PutPolicy(t.Context(), "label", rig.LabelPolicy("label", namespace, "yes")))
	s.AwaitStatus()
	s.awaitLabel(namespace)
	s.kubectl("diff", "-f", r.manifest)
	s.kubectl("delete", "-f", r.uninstall)
	s.expectGone(namespace)
	load.ExpectNoFailure()
	s.kubectl("-n", s.Home, "get", "configmap/label", "secret/graft-tls")
}

func TestHelmInstallsUpgradesRollsBackAndUninstalls(t *testing.T) {
	s, other := at(t), at(t)
	other.Home, other.Configurations = "graft-other", "graft-graft-other"
	r, namespace, otherNamespace := released(s), s.namespace("by-helm"), s.namespace("by-other")
	install := func(s site, command, namespace, value string, more ...string) {
		policy := rig.TempFile(t, "policy.yaml", rig.LabelPolicy("label", namespace, value))
		s.helm(append([]string{command, "graft", r.chart, "--create-namespace", "--wait", "--set-file", "policies.label=" + policy, "--set", "certificates.caSettle=5s"}, more...)...)
		s.AwaitStatus()
		s.awaitLabel(namespace)
	}
	t.Cleanup(func() {
		s.helm("uninstall", "graft", "--ignore-not-found")
		other.helm("uninstall", "graft", "--ignore-not-found")
		s.kubectl("delete", "namespace", s.Home, other.Home, "--ignore-not-found")
	})
	whole := s.load(namespace, "grafted")
	install(s, "install", namespace, "one")
	install(other, "install", otherNamespace, "other", "--set", "replicas=1")
	s.kubectl("diff", "--server-side", "--field-manager", "helm", "-f", rig.TempFile(t, "release.yaml", withHelmsMarks(t, s.helm("get", "manifest", "graft"))))

	load := s.load(namespace, "grafted")
	rig.Try(s.CLI("rotate", "--ca")).Must(t)
	install(s, "upgrade", namespace, "two", "--set", "ports.webhook=10250,excludeNamespaces={legacy}")
	s.helm("rollback", "graft", "--wait")
	s.awaitDrained()
	s.AwaitStatus()
	load.ExpectPerfect()

	s.helm("uninstall", "graft", "--wait")
	s.expectGone(namespace)
	whole.ExpectNoFailure()
	other.AwaitStatus()
}

// withHelmsMarks adds the label and annotations that Helm gives what it installs.
func withHelmsMarks(t *testing.T, manifest string) (marked string) {
	for _, object := range rig.Parse(t, manifest) {
		labels := object.GetLabels()
		labels["app.kubernetes.io/managed-by"] = "Helm"
		object.SetLabels(labels)
		annotations := map[string]string{"meta.helm.sh/release-name": "graft", "meta.helm.sh/release-namespace": home}
		maps.Copy(annotations, object.GetAnnotations())
		object.SetAnnotations(annotations)
		marked += "---\n" + string(rig.Try(yaml.Marshal(object)).Must(t))
	}
	return marked
}
