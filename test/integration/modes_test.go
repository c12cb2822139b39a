package integration

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/rig"
	"graft.sh/graft/internal/trust"
)

func TestExternalCertificatesAreFollowedAndNeverWritten(t *testing.T) {
	in := install(t, "--external-certs")
	first, second, tomorrow := rig.NewCompanyCA(t), rig.NewCompanyCA(t), time.Now().Add(20*time.Hour)
	early := in.Start()
	early.AwaitUnready(`Secret "graft-tls" is not usable: it does not exist`)
	in.ReplaceSecret(first.Issue(serviceName(in), tomorrow))
	early.AwaitReady()
	in.UpLabelling(1)
	load, good := in.Load(), early.Leaf()

	mismatched := first.Issue(serviceName(in), tomorrow)
	mismatched[trust.KeyKey] = first.Issue(serviceName(in), tomorrow)[trust.KeyKey]
	foreign := second.Issue(serviceName(in), tomorrow)
	foreign[trust.CACertKey] = first.PEM
	for reason, data := range map[string]map[string][]byte{
		"has expired":       first.Issue(serviceName(in), in.Clock.Now().Add(-time.Minute)),
		"are not a pair":    mismatched,
		"unknown authority": foreign,
		"is not valid for":  first.Issue("elsewhere.example", tomorrow),
	} {
		in.ReplaceSecret(data)
		version := rig.Try(in.Secret()).Must(t).ResourceVersion
		awaitEvent(in, reason)
		_, err := in.CLI("status")
		expectError(t, err, reason)
		if early.Leaf() != good || rig.Try(in.Secret()).Must(t).ResourceVersion != version {
			t.Errorf("%s: expected the last good leaf, and no write", reason)
		}
	}
	in.ReplaceSecret(second.Issue(serviceName(in), tomorrow))
	expectUnharmed(in, load)
	_, err := in.CLI("rotate")
	expectError(t, err, "exit status 1", "not Graft's own")

	in.MustApply(t, "{apiVersion: v1, kind: Secret, metadata: {name: leftover, namespace: "+in.Home+"}}")
	_, err = in.CLI("rotate", "--now", "--secret", "leftover", "--timeout", "1s")
	expectError(t, err, "exit status 1", "nothing would fill it again")
	in.AwaitStatus()
}

func TestRotateNeverWritesAnExternalSecretThatGraftOnceMade(t *testing.T) {
	in := install(t, "--ca-grace", "1h")
	replicas := in.Roll(in.UpLabelling(1), "--external-certs")
	in.AwaitStatus()
	own, made := currentCA(in), rig.Try(in.Secret()).Must(t)
	refuse := func(reason string, flags ...string) {
		t.Helper()
		before := rig.Try(in.Secret()).Must(t).ResourceVersion
		_, err := in.CLI(append([]string{"rotate", "--timeout", "1s"}, flags...)...)
		expectError(t, err, "exit status 1", reason)
		rig.Must(t, rig.Expect(rig.Try(in.Secret()).Must(t).ResourceVersion == before, "rotate %v wrote the Secret", flags))
	}
	refuse("have its issuer replace it")
	refuse("have its issuer replace it", "--ca")
	refuse("is still in Secret", "--now")

	issued := rig.NewCompanyCA(t).Issue(serviceName(in), time.Now().Add(20*time.Hour))
	in.ReplaceSecret(map[string][]byte{trust.CACertKey: issued[trust.CACertKey]})
	refuse("is not usable", "--now")
	root := issued[trust.CACertKey]
	issued[trust.CACertKey] = slices.Concat(root, made.Data[trust.CACertKey])
	in.ReplaceSecret(issued)
	refuse("is still in Secret", "--now")

	issued[trust.CACertKey] = root
	in.ReplaceSecret(issued)
	version := rig.Try(in.Secret()).Must(t).ResourceVersion
	rig.Must(t, rig.ExpectText(rig.Try(in.CLI("rotate", "--now")).Must(t), "are revoked"))
	rig.Must(t, in.OneCA())
	if currentCA(in) == own || rig.Try(in.Secret()).Must(t).ResourceVersion != version {
		t.Error("expected the issuer's Secret as it was")
	}
	replicas[0].AwaitReady()
	in.AwaitStatus()
}

// writeEntry gives the mutating configuration one entry of the user's own.
func writeEntry(in *rig.Install, clientConfig string) {
	in.MustApply(in.T, fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: %s}
webhooks:
- name: mine.corp.example
  clientConfig: %s
  rules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}]
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %s}}
  failurePolicy: Fail
  sideEffects: None
  admissionReviewVersions: [v1]`, in.Configurations, clientConfig, in.Workloads))
}

func serviceConfig(in *rig.Install, path string) string {
	return fmt.Sprintf("{service: {namespace: %s, name: graft, port: %d, path: %s}}", in.Home, in.Balancer.Port, path)
}

func TestInjectOnlyKeepsTheBundleOfTheUsersEntries(t *testing.T) {
	t.Parallel()
	for name, clientConfig := range map[string]func(*rig.Install) string{
		"by Service": func(in *rig.Install) string { return serviceConfig(in, "/mutate/label") },
		"by URL": func(in *rig.Install) string {
			return fmt.Sprintf(`{url: "https://localhost:%d/mutate/label"}`, in.Balancer.Port)
		},
	} {
		t.Run(name, func(t *testing.T) {
			in := install(t, "--inject-only")
			rig.Must(t, in.PutPolicy(t.Context(), "label", rig.LabelPolicy("label", in.Workloads, "yes")))
			in.Up(2)
			writeEntry(in, clientConfig(in))
			in.AwaitConverged()
			in.AwaitLabel()
			load := in.Load()
			rig.Try(in.CLI("rotate", "--ca")).Must(t)
			expectUnharmed(in, load)
			if entries := in.Entries(); len(entries) != 1 || entries[0].Name != "mine.corp.example" {
				t.Errorf("the entries are %v", entries)
			}
		})
	}
}

func TestAURLReachesGraftOutsideTheCluster(t *testing.T) {
	in := install(t)
	in.Flags = append(in.Flags, "--url", fmt.Sprintf("https://localhost:%d", in.Balancer.Port))
	in.UpLabelling(2)
	if url := in.Entries()[0].ClientConfig.URL; url == nil {
		t.Fatal("the entry has no URL")
	}
	load := in.Load()
	rig.Try(in.CLI("rotate", "--ca")).Must(t)
	in.AwaitStatus()
	expectUnharmed(in, load)
}

func TestAURLWithAnAddressWorksWithExternalCertificates(t *testing.T) {
	in := install(t, "--external-certs")
	in.Flags = append(in.Flags, "--url", fmt.Sprintf("https://127.0.0.1:%d", in.Balancer.Port))
	in.ReplaceSecret(rig.NewCompanyCA(t).Issue("127.0.0.1", time.Now().Add(time.Hour)))
	in.UpLabelling(1)
	in.AwaitStatus()
}

func TestAClientCAShutsOutAllButTheAPIServer(t *testing.T) {
	t.Parallel()
	ca := rig.NewCompanyCA(t)
	pair := ca.Issue("apiserver", time.Now().Add(time.Hour))
	kubeconfig := rig.TempFile(t, "kubeconfig", fmt.Sprintf(`{apiVersion: v1, kind: Config, users: [{name: "*", user: {client-certificate: %q, client-key: %q}}]}`,
		rig.TempFile(t, "crt", string(pair[trust.CertKey])), rig.TempFile(t, "key", string(pair[trust.KeyKey]))))
	plugin := `{name: %s, configuration: {apiVersion: apiserver.config.k8s.io/v1, kind: WebhookAdmissionConfiguration, kubeConfigFile: "` + kubeconfig + `"}}`
	admission := rig.TempFile(t, "admission.yaml", "apiVersion: apiserver.config.k8s.io/v1\nkind: AdmissionConfiguration\nplugins:\n"+
		fmt.Sprintf("- "+plugin+"\n- "+plugin+"\n", "MutatingAdmissionWebhook", "ValidatingAdmissionWebhook"))

	in := rig.StartCluster(t, cluster.Binary, "admission-control-config-file="+admission).Install(t, "--client-ca", rig.TempFile(t, "ca.crt", string(ca.PEM)))
	replica := in.UpLabelling(1)[0]
	in.AwaitStatus()

	entry := in.Entries()[0]
	url, review := "https://"+replica.Address(replica.Port)+webhookconfig.Address(entry).Path, rig.Review(in.Workloads, "{}")
	stranger := rig.NewCompanyCA(t).Issue("apiserver", time.Now().Add(time.Hour))
	for name, certificates := range map[string][]tls.Certificate{
		"no certificate":     nil,
		"another CA's issue": {rig.Try(tls.X509KeyPair(stranger[trust.CertKey], stranger[trust.KeyKey])).Must(t)},
	} {
		client := rig.NewClient(serviceName(in), entry.ClientConfig.CABundle)
		if transport, ok := client.Transport.(*http.Transport); ok {
			transport.TLSClientConfig.Certificates = certificates
		}
		if answer, err := rig.Post(t.Context(), client, url, review); err == nil {
			t.Errorf("a caller with %s got %s", name, answer)
		}
	}
}
