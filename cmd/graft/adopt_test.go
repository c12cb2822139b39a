package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"graft.sh/graft/internal/rig"
)

const (
	mountingPod = `# A comment, and spacing that is nobody else's.
{apiVersion: v1, kind: Pod, metadata: {name: p},   spec: {volumes: [{name: a, secret: {secretName: web-tls}}]}}
`
	selfSigned = "---\n{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: self}, spec: {selfSigned: {}}}\n"
	webHook    = `---
{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: hook, annotations: {cert-manager.io/inject-ca-from: shop/web}},
  webhooks: [{name: a.example, clientConfig: {caBundle: Cg==, service: {namespace: shop, name: web}}}]}
`
	chain = `---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: root}, spec: {secretName: root, issuerRef: {name: self}}}
---
{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: ca}, spec: {ca: {secretName: root}}}
`
)

func certificate(name, spec string) string {
	if !strings.Contains(spec, "issuerRef") {
		spec += ", issuerRef: {name: self}"
	}
	return "---\n{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: " + name + "}, spec: {secretName: " + name + "-tls, " + spec + "}}\n"
}

func TestAdoptFoldsAChainAndPassesAllElseThrough(t *testing.T) {
	input := mountingPod + selfSigned + chain + strings.Replace(webHook, "shop/web", "shop/root", 1) +
		certificate("web", "dnsNames: [web, web.shop.svc], usages: [client auth], isCA: true, issuerRef: {name: ca}") +
		certificate("idle", "dnsNames: [SERVICE.NAMESPACE.svc]")
	got := graft(t, input, "adopt").expect(t, exitFine, mountingPod, "Certificate shop/idle: dropped",
		"name: graft-certificate-shop.web", "clientAuth: true", "secret: web-tls", "mutating:\n      - hook")
	if strings.Contains(got.stdout, "cert-manager") || strings.Contains(got.stdout, "caBundle") || strings.Count(got.stdout, "kind: ConfigMap") != 1 {
		t.Errorf("got:\n%s", got.stdout)
	}
	if again := graft(t, got.stdout, "adopt", "-").expect(t, exitFine); again.stdout != got.stdout {
		t.Errorf("a second run gives:\n%s", again.stdout)
	}
}

func TestAdoptKeepsACertificateThatAProgramReadsByName(t *testing.T) {
	for _, setting := range []string{"args: [--secret, web-tls]", "command: [a, --secret=shop/web-tls]", "env: [{name: A, value: web-tls}]"} {
		pod := "---\n{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: a, " + setting + "}]}}\n"
		graft(t, pod+selfSigned+certificate("web", "dnsNames: [web.shop.svc]"), "adopt").expect(t, exitFine, "secret: web-tls")
	}
}

func TestAdoptKeepsACertificateThatACustomResourceNames(t *testing.T) {
	for _, spec := range []string{"serverTLSSecret: web-tls", "tls: {certificateRefs: [{name: web-tls}]}", "credentialName: web-tls", "secrets: [web-tls]"} {
		user := "---\n{apiVersion: db.example/v1, kind: Cluster, metadata: {name: a}, spec: {" + spec + "}}\n"
		graft(t, user+selfSigned+certificate("web", "dnsNames: [web.shop.svc]"), "adopt").expect(t, exitFine, "secret: web-tls")
	}
}

func TestAdoptSplitsARootThatOnlyTheAPIServerTrusts(t *testing.T) {
	input := selfSigned + chain
	for _, name := range []string{"web", "api"} {
		input += certificate(name, "dnsNames: ["+name+".shop.svc], issuerRef: {name: ca}") +
			strings.NewReplacer("shop/web", "shop/root", "name: web}", "name: "+name+"}", "name: hook", "name: "+name).Replace(webHook)
	}
	graft(t, input, "adopt").expect(t, exitFine, "service: web", "service: api")
}

func TestAdoptRefusesByNameWhatGraftCannotDo(t *testing.T) {
	const names = "dnsNames: [web.shop.svc]"
	other := strings.ReplaceAll(mountingPod, "web-tls", "other-tls")
	for want, input := range map[string]string{
		`ClusterIssuer "acme" is not in the input`: certificate("web", names+", issuerRef: {kind: ClusterIssuer, name: acme}"),
		`Issuer "self" is an outside issuer`:       strings.Replace(selfSigned, "selfSigned", "vault", 1) + certificate("web", names),
		"it has keystores":                         certificate("web", names+", keystores: {jks: {create: true}}"),
		"PKCS#8":                                   certificate("web", names+", privateKey: {encoding: PKCS8}"),
		`its name "web.corp.example"`:              certificate("web", "dnsNames: [web.shop.svc, web.corp.example]"),
		`its name "api.shop.svc"`:                  certificate("web", "dnsNames: [web.shop.svc, api.shop.svc]"),
		"a client's, for mutual TLS":               certificate("web", "usages: [client auth]"),
		"for the same Service":                     certificate("web", names) + certificate("other", names) + "---\n" + other,
		"shares a CA": chain + certificate("web", names+", issuerRef: {name: ca}") + "---\n" + other +
			certificate("other", "dnsNames: [api.shop.svc], usages: [client auth], issuerRef: {name: ca}"),
		"as for mutual TLS": chain + certificate("web", names+", issuerRef: {name: ca}") + "---\n" + other +
			certificate("other", "dnsNames: [api.shop.svc], issuerRef: {name: ca}"),
		"ClusterIssuer acme: only":    "---\n{apiVersion: cert-manager.io/v1, kind: ClusterIssuer, metadata: {name: acme}, spec: {acme: {}}}",
		"ClusterIssuer company: only": "---\n{apiVersion: cert-manager.io/v1, kind: ClusterIssuer, metadata: {name: company}, spec: {ca: {secretName: company}}}",
		"it names an issuer":          "---\n{apiVersion: db.example/v1, kind: Cluster, metadata: {name: a}, spec: {tls: {issuerConf: {kind: Issuer, name: self}}}}",
		"tls-acme":                    "---\n{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: i, annotations: {kubernetes.io/tls-acme: 'true'}}}",
		"has the same Secret":         certificate("web", names) + strings.Replace(certificate("other", "dnsNames: [api.shop.svc]"), "other-tls", "web-tls", 1),
		"no Service can have":         certificate("web", "dnsNames: [RELEASE-web.shop.svc]"),
		"Certificate shop/other: it shares": chain + certificate("middle", "issuerRef: {name: ca}") +
			"---\n{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: middle}, spec: {ca: {secretName: middle-tls}}}\n" +
			certificate("web", names+", issuerRef: {name: ca}") + "---\n" + other + certificate("other", "dnsNames: [api.shop.svc], issuerRef: {name: middle}"),
		"its CSI driver":                 "---\n" + strings.Replace(mountingPod, "secret: {secretName: web-tls}", "csi: {driver: csi.cert-manager.io}", 1),
		"signs others and is mounted":    chain + certificate("web", names+", issuerRef: {name: ca}") + "---\n" + strings.ReplaceAll(mountingPod, "web-tls", "root"),
		"shop/web, which is not in":      webHook,
		"or to a Service that":           certificate("web", names) + strings.Replace(webHook, "name: web}", "name: api}", 1),
		"cert-manager.io/cluster-issuer": "---\n{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: i, annotations: {cert-manager.io/cluster-issuer: a}}}",
	} {
		if got := graft(t, mountingPod+input+"\n"+selfSigned, "adopt").expect(t, exitFailed, want); got.stdout != "" {
			t.Errorf("a refusal printed:\n%s", got.stdout)
		}
	}
}

// OPERATORS names a folder with the manifests of public operators.
func TestAdoptConvertsPublicOperators(t *testing.T) {
	if os.Getenv("OPERATORS") == "" {
		t.Skip("this needs OPERATORS")
	}
	files := rig.Try(filepath.Glob(filepath.Join(os.Getenv("OPERATORS"), "*.yaml"))).Must(t)
	if len(files) == 0 {
		t.Error("nothing was tried")
	}
	for _, file := range files {
		if want, isRefused := map[string]string{"flink-operator.yaml": "keystores", "barman-cloud.yaml": "mutual TLS"}[filepath.Base(file)]; isRefused {
			graft(t, "", "adopt", file).expect(t, exitFailed, want)
			continue
		}
		got := graft(t, "", "adopt", file).expect(t, exitFine, "kind: ServingCertificate", "verbs:")
		if again := graft(t, got.stdout, "adopt").expect(t, exitFine); again.stdout != got.stdout || strings.Contains(got.stdout, "inject-ca-from") {
			t.Errorf("%s: a second run differs, or an annotation is left", file)
		}
	}
}
