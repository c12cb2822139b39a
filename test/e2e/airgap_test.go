//go:build e2e

package e2e

import (
	"fmt"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"graft.sh/graft/internal/rig"
)

// startMirror serves the release's image under some names, to those who log in. A node pulls from its own loopback with no TLS.
func startMirror(t *testing.T, names ...string) (host string) {
	login := authn.Basic{Username: "puller", Password: "change-me"}
	server := httptest.NewServer(rig.Registry(login))
	t.Cleanup(server.Close)
	host = strings.TrimPrefix(server.URL, "http://")
	image := rig.Try(tarball.ImageFromPath(rig.Path(t, "dist/graft-image.tar"), nil)).Must(t)
	for _, one := range names {
		rig.Must(t, remote.Write(rig.Try(name.ParseReference(host+"/"+one)).Must(t), image, remote.WithAuth(&login)))
	}
	return host
}

func TestAnAirGappedSiteIsOneValuesFileAndDriftRestartsItsWorkloads(t *testing.T) {
	if os.Getenv("E2E_DIST") == "" || os.Getenv("E2E_ON_NODE") == "" {
		t.Skip("this needs E2E_DIST and E2E_ON_NODE")
	}
	s := at(t)
	r := released(s)
	host := startMirror(t, "graft:"+strings.TrimSpace(rig.Read(t, "VERSION")), "hub/library/app:1", "hub/library/agent:1", "hub/library/agent:2")
	// The program waits for its input, which never comes.
	const waiting = "args: [adopt], stdin: true"
	install := func(agent string) {
		values := strings.ReplaceAll(rig.Read(t, "examples/air-gap/values.yaml"), "mirror.corp.example", host) +
			"policies: {agent: {apiVersion: graft.sh/v1, kind: Policy, name: agent, match: [{resources: [pods], objectSelector: {matchLabels: {app: web}}}]," +
			"rules: [{name: add, sidecar: {container: {name: agent, image: '" + agent + "', " + waiting + "}}}]}}\n"
		s.helm("upgrade", "--install", "graft", r.chart, "--create-namespace", "-f", rig.TempFile(t, "values.yaml", values))
		s.AwaitStatus()
	}
	t.Cleanup(func() {
		s.helm("uninstall", "graft", "--ignore-not-found")
		s.kubectl("delete", "secrets,configmaps", "-A", "-l", "graft.sh/copied-from="+s.Home)
		s.kubectl("delete", "namespace", s.Home, "--ignore-not-found")
	})
	install("agent:1")
	namespace := s.namespace("sealed")
	s.kubectl("-n", namespace, "create", "configmap", "own", "--from-literal", "NO_PROXY=db.corp")
	s.MustApply(t, fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: %s, name: web}, spec: {selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {terminationGracePeriodSeconds: 1, containers: [{name: app, image: "app:1", %s},
  {name: shell, image: %q, imagePullPolicy: Never, envFrom: [{configMapRef: {name: own}}], command: [sh, -c, "env; cat $SSL_CERT_FILE; sleep 3600"]}]}}}}`,
		namespace, waiting, busybox))
	for _, kind := range []string{"DaemonSet", "StatefulSet"} {
		s.MustApply(t, strings.Replace(workload(kind, namespace, strings.ToLower(kind)), "name: app,", "name: app, imagePullPolicy: Never,", 1))
	}
	awaitPods := func() {
		s.kubectl("-n", namespace, "rollout", "status", "deployment,daemonset,statefulset", "--timeout", "2m")
		rig.Try(s.CLI("drift", "--in", namespace)).Must(t)
	}
	awaitPods()
	if image := s.pods(namespace, "app=web")[0].Spec.Containers[0].Image; image != host+"/hub/library/app:1" {
		t.Errorf("the Pod runs %s", image)
	}
	apiServer := s.kubectl("get", "service", "kubernetes", "-o", "jsonpath={.spec.clusterIP}")
	rig.Await(t, "the container's variables", func() error {
		return rig.ExpectText(s.kubectl("-n", namespace, "logs", "deployment/web", "-c", "shell"), "BEGIN CERTIFICATE",
			"http_proxy=http://proxy.corp.example:8080", "NO_PROXY=db.corp,", "no_proxy=db.corp,", ".cluster.local,"+apiServer+",", ",.corp.example")
	})
	rig.Must(t, rig.ExpectText(rig.Try(s.CLI("images", "--in", namespace)).Must(t), "docker.io/library/agent:1 "+host+"/hub/library/agent:1"))

	install("agent:2")
	names, _ := s.CLI("drift", "--in", namespace, "-o", "name")
	if names != "deployment.apps/web\n" {
		t.Fatalf("drift names %q", names)
	}
	s.kubectl("-n", namespace, "rollout", "restart", strings.TrimSpace(names))
	awaitPods()
}
