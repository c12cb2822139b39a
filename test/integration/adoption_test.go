package integration

import (
	"bytes"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"graft.sh/graft/internal/rig"
	"graft.sh/graft/internal/trust"
)

func TestAnotherToolsSecretIsAdoptedAndCanBeRotated(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		pair   func(t rig.T, host string) map[string][]byte
		caName string
	}{
		"cert-controller": {func(t rig.T, host string) map[string][]byte { return rig.CertControllerPair(t, "widget-ca", host) }, "widget-ca"},
		"cert-manager": {func(t rig.T, host string) map[string][]byte {
			return rig.CertManagerPair(t, host, time.Now().AddDate(0, 0, 90))
		}, trust.CAName},
		"kube-webhook-certgen": {rig.CertgenPair, trust.CAName},
	} {
		t.Run(name, func(t *testing.T) {
			in := install(t)
			theirs := c.pair(t, serviceName(in))
			in.ReplaceSecret(theirs)
			in.UpLabelling(2)
			in.AwaitConverged()
			if !maps.EqualFunc(rig.Try(in.Secret()).Must(t).Data, theirs, bytes.Equal) {
				t.Fatal("the Secret was written")
			}
			old, load := currentCA(in), in.Load()
			rig.Try(in.CLI("rotate", "--ca")).Must(t)
			ca := in.AwaitNewCA(old).CA
			expectUnharmed(in, load)

			t.Log("the Secret still suits the tool that it came from")
			if got := trust.ParseCertificates([]byte(ca.PEM))[0].Subject.CommonName; got != c.caName {
				t.Errorf("the new CA is named %q", got)
			}
			data := rig.Try(in.Secret()).Must(t).Data
			for key, certgenKey := range trust.CertgenKeys() {
				if theirs[certgenKey] != nil && !bytes.Equal(data[certgenKey], data[key]) {
					t.Errorf("%s is out of date", certgenKey)
				}
			}
		})
	}
}

func TestAnIssuerThatTakesTheSecretOverIsFollowed(t *testing.T) {
	in, _, load := underLoad(t)
	theirs := rig.CertManagerPair(t, serviceName(in), time.Now().AddDate(0, 0, 90))
	in.EditSecret(func(data map[string][]byte) { maps.Copy(data, theirs) }) // cert-manager leaves ca.key there
	expectUnharmed(in, load)
	if !bytes.Equal(rig.Try(in.Secret()).Must(t).Data[trust.CertKey], theirs[trust.CertKey]) {
		t.Error("the issuer's certificate was replaced")
	}
}

func TestThePoliciesThatFitLeaveRoomForRotations(t *testing.T) {
	in, _, load := underLoad(t, "--ca-grace", "1h")
	// Each mutates and requires, needs entries of its own, and selects no Pod of this cluster.
	many := func(prefix string, count int) (text string) {
		for i := range count {
			text += fmt.Sprintf(`---
{apiVersion: graft.sh/v1, kind: Policy, name: %[1]s-%[2]d, match: [{resources: [pods], namespaceSelector: {matchLabels: {%[1]s-%[2]d: %[3]s}}}],
 rules: [{name: a, set: {metadata: {labels: {a: b}}}}, {name: b, require: "has(object.metadata.labels)", message: m}]}
`, prefix, i, in.Home)
		}
		return text
	}
	rig.Must(t, in.PutPolicy(t.Context(), "many", many("a-policy-with-a-name-of-some-length", 135)))
	in.AwaitStatus()
	rig.Await(t, "every replica to refuse", func() error {
		err := in.PutPolicy(t.Context(), "more", many("more", 20))
		if err == nil {
			in.DeleteConfigMap("more")
		}
		return rig.ExpectText(fmt.Sprint(err), "leave room for a CA rotation")
	})
	for range 3 {
		rig.Try(in.CLI("rotate", "--ca", "--timeout", "3m")).Must(t)
		rig.Await(t, "the switch", in.AllServeTheSecret)
	}
	in.Up(1)
	load.ExpectPerfect()
}

func TestAPrefixAndANamespaceReachEveryNameThatGraftIsGiven(t *testing.T) {
	manifest := rig.Kustomize(t, "test/e2e/testdata/prefix")
	rig.Must(t, rig.ExpectText(manifest, "graft.sh/service: corp-graft\n", "graft.sh/webhook-config: corp-graft\n", "policyName: corp-graft-guard"))
	if strings.Contains(manifest, "- graft\n") {
		t.Errorf("some resourceNames lack the prefix:\n%s", manifest)
	}
	overlay := rig.Kustomize(t, "test/integration/testdata/elsewhere")
	if strings.Contains(overlay, "graft-system") {
		t.Errorf("something stays in the former namespace:\n%s", overlay)
	}
}
