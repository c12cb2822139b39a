package adopt

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"graft.sh/graft/internal/cli/manifest"
	"graft.sh/graft/internal/control/target"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/serve/adopted"
)

// A Plan is what takes cert-manager's place for some objects.
type Plan struct {
	Declarations []*adopted.Declaration
	Notes        []string

	objects      []*object
	certificates []*certificate
	declared     map[*certificate]*adopted.Declaration
	refusals     []string
}

// NewPlan fails with a line for each thing that Graft cannot do. Namespace is for the objects that name none.
func NewPlan(objects []manifest.Object, namespace string) (*Plan, error) {
	p := &Plan{declared: map[*certificate]*adopted.Declaration{}}
	for _, o := range objects {
		p.objects = append(p.objects, &object{o, jsontree.Literal(o.JSON)})
	}
	for _, o := range p.objects {
		if o.isCertManagers() && o.Kind.Kind == "Certificate" {
			p.certificates = append(p.certificates, &certificate{object: o})
			o.Namespace = cmp.Or(o.Namespace, namespace, namespaceIn(o.tree.At("spec", "dnsNames")))
			namespace = cmp.Or(namespace, o.Namespace)
		}
	}
	for _, c := range p.certificates {
		c.Namespace = cmp.Or(c.Namespace, namespace, "default")
	}
	for _, c := range p.certificates {
		p.link(c)
	}
	for _, c := range p.certificates {
		p.declare(c)
	}
	for _, o := range p.objects {
		p.consider(o)
	}
	if p.refusals != nil {
		return nil, errors.New("cert-manager cannot be replaced here:\n  " + strings.Join(slices.Compact(p.refusals), "\n  "))
	}
	return p, nil
}

// namespaceIn finds the namespace in a name such as web.shop.svc. Many charts give it nowhere else.
func namespaceIn(names *jsontree.Node) string {
	for _, name := range names.Items() {
		if labels := strings.Split(name.Str(), "."); len(labels) > 2 && labels[2] == "svc" {
			return labels[1]
		}
	}
	return ""
}

func (p *Plan) refusef(o *object, format string, args ...any) {
	p.refusals = append(p.refusals, fmt.Sprintf("%s: %s: %s", o.Source, o, fmt.Sprintf(format, args...)))
}

func (p *Plan) notef(o *object, format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf("%s: %s", o, fmt.Sprintf(format, args...)))
}

func (p *Plan) find(matches func(*certificate) bool) *certificate {
	if at := slices.IndexFunc(p.certificates, matches); at >= 0 {
		return p.certificates[at]
	}
	return nil
}

// link finds who signs a certificate.
func (p *Plan) link(c *certificate) {
	kind, name := cmp.Or(c.spec("issuerRef", "kind").Str(), "Issuer"), c.spec("issuerRef", "name").Str()
	at := slices.IndexFunc(p.objects, func(o *object) bool {
		return o.isCertManagers() && o.Kind.Kind == kind && o.Name == name && cmp.Or(o.Namespace, c.Namespace) == c.Namespace
	})
	if at < 0 || cmp.Or(c.spec("issuerRef", "group").Str(), group) != group {
		p.refusef(c.object, "its %s %q is not in the input, and may be an outside issuer", kind, name)
		return
	}
	issuer := p.objects[at].tree.Get("spec")
	c.root = p.find(func(root *certificate) bool {
		return root.secret() == issuer.At("ca", "secretName").Str() && (root.Namespace == c.Namespace || kind == "ClusterIssuer")
	})
	if c.root != nil {
		c.root.isRoot = true
	} else if !issuer.Get("selfSigned").Exists() {
		p.refusef(c.object, "its %s %q is an outside issuer, and Graft issues only from CAs of its own", kind, name)
	}
}

func (p *Plan) isMounted(c *certificate) bool {
	return slices.ContainsFunc(p.objects, func(o *object) bool {
		return !o.isCertManagers() && cmp.Or(o.Namespace, c.Namespace) == c.Namespace && refersTo(o.tree, c.secret())
	})
}

// injectedInto returns the certificate whose CA an object asks for. It reports false if that asks for none.
func (p *Plan) injectedInto(o *object) (_ *certificate, asks bool) {
	name, secret := o.annotation(injectFromCertificate), o.annotation(injectFromSecret)
	return p.find(func(c *certificate) bool {
		return c.Namespace+"/"+c.Name == name || c.Namespace+"/"+c.secret() == secret
	}), name+secret != ""
}

func (p *Plan) isInjected(c *certificate) bool {
	return slices.ContainsFunc(p.objects, func(o *object) bool {
		from, _ := p.injectedInto(o)
		return c.descendsFrom(from)
	})
}

// isForTheAPIServer reports whether the API server is the only client that a certificate is known to have.
func (p *Plan) isForTheAPIServer(c *certificate, service string) bool {
	return !c.isForClients() && slices.ContainsFunc(p.objects, func(o *object) bool {
		if from, _ := p.injectedInto(o); !c.descendsFrom(from) || !slices.Contains(adopted.Kinds(), target.Kind(o.Kind.Kind)) {
			return false
		}
		t, err := parseTarget(o)
		return err == nil && len(t.For(c.Namespace, service).Slots) > 0
	})
}

func parseTarget(o *object) (*target.Target, error) {
	return target.Parse(target.Ref{Kind: target.Kind(o.Kind.Kind), Name: o.Name}, []byte(withoutInjection(o).JSON()))
}

func (p *Plan) declare(c *certificate) {
	service, lost, err := c.service()
	switch isMounted := p.isMounted(c); {
	case c.isRoot && isMounted:
		p.refusef(c.object, "it signs others and is mounted too, and the key of a CA never leaves Graft's namespace")
		return
	case c.isRoot:
		return
	case !isMounted && !p.isInjected(c):
		p.notef(c.object, "dropped, since nothing mounts its Secret or injects its CA")
		return
	case err != nil || c.unsupported() != "":
		p.refusef(c.object, "%s", cmp.Or(c.unsupported(), fmt.Sprint(err)))
		return
	}
	for _, other := range p.certificates {
		switch d := p.declared[other]; {
		case d == nil:
		case d.Namespace == c.Namespace && d.Service == service:
			p.refusef(c.object, "%s is for the same Service, and Graft keeps one certificate for each", other)
		case d.Namespace == c.Namespace && d.Secret == c.secret():
			p.refusef(c.object, "%s has the same Secret", other)
		case c.top() == other.top() && (!p.isForTheAPIServer(c, service) || !p.isForTheAPIServer(other, d.Service)):
			p.refusef(c.object, "it shares a CA with %s, as for mutual TLS, and Graft gives each Service a CA of its own", other)
		}
	}
	if lost != nil {
		p.notef(c.object, "Graft's certificate will lack the names %s", strings.Join(lost, ", "))
	}
	if c.spec("secretTemplate").Exists() || cmp.Or(c.spec("privateKey", "algorithm").Str(), "RSA") != "RSA" {
		p.notef(c.object, "Graft's Secret has an RSA key, and nothing of a secretTemplate")
	}
	if c.isForClients() && (c.spec("commonName").Exists() || c.spec("subject").Exists()) {
		p.notef(c.object, "Graft's certificate will have another subject, so check what a server grants by that")
	}
	p.declared[c] = &adopted.Declaration{Namespace: c.Namespace, Service: service, Secret: c.secret(), ClientAuth: c.isForClients()}
	p.Declarations = append(p.Declarations, p.declared[c])
}

// consider makes an object the target of the Services that it points to, if it asks for a caBundle.
func (p *Plan) consider(o *object) {
	if o.isCertManagers() && !slices.Contains([]string{"Certificate", "Issuer", "ClusterIssuer"}, o.Kind.Kind) {
		p.refusef(o, "only cert-manager can act on this kind")
	}
	if usesCSIDriver(o.tree) {
		p.refusef(o, "only cert-manager can fill a volume of its CSI driver")
	}
	if !o.isCertManagers() && o.Kind.Kind != string(target.CRD) && namesIssuer(o.tree.Get("spec")) {
		p.refusef(o, "it names an issuer, which only cert-manager can issue from")
	}
	for _, key := range []string{group + "/issuer", group + "/cluster-issuer", group + "/inject-apiserver-ca", "kubernetes.io/tls-acme"} {
		if value := o.annotation(key); value != "" && value != "false" {
			p.refusef(o, "only cert-manager can act on its annotation %s", key)
		}
	}
	from, asks := p.injectedInto(o)
	kind := target.Kind(o.Kind.Kind)
	if !asks || !slices.Contains(adopted.Kinds(), kind) {
		return
	}
	t, err := parseTarget(o)
	switch {
	case err != nil:
		p.refusef(o, "%v", err)
		return
	case from == nil && len(t.Slots) > 0:
		p.refusef(o, "it asks for the CA of %s, which is not in the input",
			o.annotation(injectFromCertificate)+o.annotation(injectFromSecret))
		return
	}
	served := 0
	for c, d := range p.declared {
		if slots := len(t.For(d.Namespace, d.Service).Slots); slots > 0 && c.descendsFrom(from) {
			if served += slots; !slices.Contains(*d.Targets.Of(kind), o.Name) {
				*d.Targets.Of(kind) = append(*d.Targets.Of(kind), o.Name)
			}
		}
	}
	if served < len(t.Slots) && p.refusals == nil {
		p.refusef(o, "it points to a URL, or to a Service that %s is not for", from)
	}
}

// withoutInjection returns an object with neither the annotations nor a caBundle. To apply a placeholder again would wipe the real one.
func withoutInjection(o *object) *jsontree.Node {
	tree := o.tree.Clone()
	annotations := tree.At("metadata", "annotations")
	annotations.Get(injectFromCertificate).Remove()
	annotations.Get(injectFromSecret).Remove()
	annotations.Get("certmanager.k8s.io/inject-ca-from").Remove() // its former name, which charts still give beside it
	if len(annotations.Children()) == 0 {
		annotations.Remove()
	}
	if !slices.Contains(adopted.Kinds(), target.Kind(o.Kind.Kind)) {
		return tree
	}
	tree.At("spec", "caBundle").Remove()
	for _, webhook := range append(slices.Clone(tree.Get("webhooks").Items()), tree.At("spec", "conversion", "webhook")) {
		webhook.At("clientConfig", "caBundle").Remove()
	}
	return tree
}
