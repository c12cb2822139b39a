package main

import (
	"bytes"
	"flag"
	"strings"
	"testing"

	"graft.sh/graft/internal/rig"
)

var update = flag.Bool("update", false, "write the generated parts of the docs anew")

// An outcome is how one command ended.
type outcome struct {
	code           int
	stdout, stderr string
}

func graft(t *testing.T, stdin string, args ...string) outcome {
	t.Helper()
	var stdout, stderr bytes.Buffer
	code := run(t.Context(), args, strings.NewReader(stdin), &stdout, &stderr)
	return outcome{code, stdout.String(), stderr.String()}
}

// expect checks the exit code, and that the output holds every part.
func (o outcome) expect(t *testing.T, code int, parts ...string) outcome {
	t.Helper()
	if o.code != code {
		t.Errorf("the exit code is %d, want %d: %s%s", o.code, code, o.stdout, o.stderr)
	} else if err := rig.ExpectText(o.stdout+o.stderr, parts...); err != nil {
		t.Error(err)
	}
	return o
}

func TestBadUsageExitsWithTwoAndNamesTheCause(t *testing.T) {
	t.Setenv("KUBECONFIG", rig.TempFile(t, "kubeconfig", ""))
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	for line, want := range map[string]string{
		"serve":                    "no cluster is configured",
		"serve --cert-lifetime 1s": "must be at least 5s",
		"serve --ca-lifetime 1h --cert-lifetime 2h":  "must be at least the certificate lifetime",
		"serve --cert-lifetime 1m --ca-settle 31s":   "at most half the certificate lifetime",
		"serve --ca-grace 0s":                        "--ca-grace must be more than zero",
		"serve --ca-lifetime 1y":                     "--ca-lifetime",
		"serve --external-certs --ca-lifetime 1h":    "Graft issues nothing",
		"serve --url https://127.0.0.1:9443":         "DNS names only",
		"serve --url https://graft.example:99999":    "must be https://HOST",
		"serve --url https://graft.example?":         "must be https://HOST",
		"rotate --ca --timeout 0":                    "more than zero",
		"serve --url http://graft.example":           "must be https://HOST",
		"serve --dns-names a_b":                      "is not a DNS name",
		"serve --port 8081":                          "must differ",
		"serve --port 70000":                         "--port",
		"serve --bind-address localhost":             "is not an IP address",
		"serve --drain-delay 1m":                     "must be at least --drain-delay",
		"serve --exclude-namespaces *":               "neither a namespace nor a prefix",
		"serve --inject-only --exclude-namespaces a": "writes no entries",
		"serve --client-ca main.go":                  "holds no PEM certificate",
		"serve --namespace Graft":                    `--namespace "Graft"`,
		"status -o yaml":                             "expected text or json",
		"rotate now":                                 "unknown command",
		"drift --rate 0":                             "more than zero",
		"doctor --ignore self-dedlock":               "self-deadlock",
		"doctor -f missing.yaml":                     "missing.yaml",
		"preview":                                    `"policy" not set`,
		"preview -p missing.yaml":                    "missing.yaml",
		"preview -p testdata/app.yaml":               "expected kind Policy",
		"previw":                                     "preview",
	} {
		t.Run(line, func(t *testing.T) { graft(t, "", strings.Fields(line)...).expect(t, exitUsage, want) })
	}
}

func TestTheShellCompletesCommandsAndChoices(t *testing.T) {
	graft(t, "", "completion", "bash").expect(t, exitFine, "__start_graft")
	graft(t, "", "__complete", "pre").expect(t, exitFine, "preview")
	graft(t, "", "__complete", "preview", "-o", "").expect(t, exitFine, "diff\nyaml\njson\n")
	graft(t, "", "__complete", "doctor", "--ignore", "").expect(t, exitFine, "self-deadlock\n")
}

func TestTheReadyMadeGrantsAreWhatRBACPrints(t *testing.T) {
	for _, name := range []string{"company-network", "mirror", "lineage-flux", "lineage-cozystack"} {
		printed := graft(t, "", "rbac", "-p", "../../config/policies/"+name).expect(t, exitFine).stdout
		if !strings.HasSuffix(rig.Read(t, "config/policies/"+name+"/rbac.yaml"), printed) {
			t.Errorf("%s/rbac.yaml should end with:\n%s", name, printed)
		}
	}
	graft(t, "", "rbac", "-p", "../../config/policies/lineage").expect(t, exitFine, "needs nothing more", "rules: []")
	graft(t, "", "rbac", "-p", "../../config/policies/mirror", "-n", "team").expect(t, exitFine, "name: graft-team-policy-mirror", "namespace: team")
}
