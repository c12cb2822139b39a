package integration

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"graft.sh/graft/internal/cli/status"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/rig"
	"graft.sh/graft/internal/trust"
)

// awaitDiagnosis waits for graft status to fail a check for a reason.
func awaitDiagnosis(in *rig.Install, name, reason string) {
	in.T.Helper()
	rig.Await(in.T, name+" to fail with "+reason, func() error {
		in.Balancer.CutConnections()
		out, err := in.CLI("status", "-o", "json")
		var report status.Report
		rig.Must(in.T, json.Unmarshal([]byte(out), &report))
		for _, check := range report.Checks {
			if check.Name == name && check.Reason == reason {
				return rig.Expect(!report.OK && err != nil, "it passes all the same: %s", out)
			}
		}
		return rig.Expect(false, "it says %s", out)
	})
}

// impostor serves a pair in Graft's place.
func impostor(in *rig.Install, data map[string][]byte) {
	server := httptest.NewUnstartedServer(nil)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{rig.Try(tls.X509KeyPair(data[trust.CertKey], data[trust.KeyKey])).Must(in.T)}, MinVersion: tls.VersionTLS12}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	in.T.Cleanup(server.Close)
	in.Balancer.Detour.Store(new(server.Listener.Addr().String()))
}

// awaitFailingStatus waits, since the entries are stamped anew a moment after a policy's Event.
func awaitFailingStatus(in *rig.Install, parts ...string) {
	in.T.Helper()
	rig.Await(in.T, "graft status to fail", func() error {
		_, err := in.CLI("status")
		return rig.ExpectText(fmt.Sprint(err), append(parts, "exit status 1")...)
	})
}

func TestStatusProvesThePathAndTellsFaultsApart(t *testing.T) {
	in := install(t)
	awaitDiagnosis(in, "registration", "Empty")
	replica := in.Up(1)[0]
	rig.Must(t, rig.ExpectText(rig.Try(in.CLI("status", "--wait")).Must(t), "1 of 1 ready", "policies      none", "the API server reached "+replica.Name))

	impostor(in, rig.NewCompanyCA(t).Issue("elsewhere.example", time.Now().Add(time.Hour)))
	awaitDiagnosis(in, "dry-run", "WrongName")
	impostor(in, rig.NewCompanyCA(t).Issue(serviceName(in), time.Now().Add(time.Hour)))
	awaitDiagnosis(in, "dry-run", "UnknownAuthority")
}

func TestStatusFindsWhatNoReplicaHasMended(t *testing.T) {
	in := install(t)
	putPair(in, "a")
	replica := in.Up(1)[0]
	in.AwaitStatus()
	leaked := in.Entries()[0].ClientConfig.CABundle
	rig.Try(in.CLI("rotate", "--now")).Must(t)
	in.AwaitStatus()
	replica.Kill()

	rig.Must(t, in.SetBundle(append(in.Entries()[0].ClientConfig.CABundle, leaked...)))
	awaitDiagnosis(in, "certificates", "Revoked")
	rig.Must(t, webhookconfig.Patch(t.Context(), in.Cluster, in.Configs()[0], webhookconfig.Change{Path: "/webhooks", Value: []webhookconfig.Entry{}}))
	awaitDiagnosis(in, "policies", "Pending")
}

func TestStatusFindsAUsersEntryThatCallsNoPolicy(t *testing.T) {
	in := install(t)
	writeEntry(in, serviceConfig(in, "/mutate/misspelt"))
	awaitDiagnosis(in, "policies", "UnknownPolicy")
}

func TestStatusSaysWhenAnExportIsOlderThanItsPolicy(t *testing.T) {
	in := install(t)
	in.Up(1)
	name := "exported-" + in.Home
	version := func(condition string) string {
		head, _, _ := strings.Cut(rig.LabelPolicy(name, in.Workloads, ""), "rules:")
		return head + fmt.Sprintf("rules: [{name: r, require: %q}]\n", condition)
	}
	export := func(text string) {
		cluster.MustApply(t, rig.Try(rig.Run(t, cluster.Binary, "export", "-p", rig.TempFile(t, "policy.yaml", text))).Must(t))
	}
	expect := func(text, want string) {
		t.Helper()
		rig.Must(t, in.PutPolicy(t.Context(), "exported", text))
		rig.Must(t, rig.ExpectText(rig.Try(in.CLI("status", "--wait")).Must(t), name+": "+want))
	}
	export(version("1 < 2"))
	rig.Must(t, rig.ExpectText(rig.Try(in.CLI("status", "--wait")).Must(t), name+": exported; Graft has no such policy"))
	expect("# A comment is no change, and nor is this mode.\n"+version("1 < 2")+"mode: Warn", "its export is up to date")
	expect(version("1 < 3"), "its export is older than the policy")
	export(version("1 < 3"))
	expect(version("1 < 3"), "its export is up to date")
}
