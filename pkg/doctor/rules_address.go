package doctor

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/trust"
)

// These rules are about whether the API server can reach and trust a webhook.

func (b *backend) port(w *webhook) *corev1.ServicePort {
	for i, port := range b.service.Spec.Ports {
		if port.Port == *w.ClientConfig.Service.Port {
			return &b.service.Spec.Ports[i]
		}
	}
	return nil
}

func serviceMissing(e *exam, w *webhook) *verdict {
	b := e.backendOf(w)
	switch {
	case b == nil || (b.service != nil && b.port(w) != nil):
		return nil
	case b.noService != "":
		return notChecked(b.noService)
	case b.service != nil:
		var ports []string
		for _, port := range b.service.Spec.Ports {
			ports = append(ports, fmt.Sprint(port.Port))
		}
		return found(w.ifFailsClosed(Error), "Service %s has no port %d, so requests %s.",
			b, *w.ClientConfig.Service.Port, w.consequence()).
			fixed(fmt.Sprintf("Set clientConfig.service.port to the Service's webhook port; it has %s.", list(ports)))
	}
	missing := "Service " + b.String()
	if _, exists := e.namespaces[b.namespace]; !exists && e.whyUnread(namespaces, "") == "" {
		missing = "The namespace of Service " + b.String()
	}
	v := found(w.ifFailsClosed(Error), "%s does not exist, so requests %s.", missing, w.consequence())
	if slices.ContainsFunc(e.webhooks, func(other *webhook) bool { return other.config == w.config && e.backendOf(other) != b }) {
		return v.fixed("Reinstall the webhook's server or, if it was removed on purpose, remove the webhook from its configuration.",
			w.removeCommand())
	}
	return v.fixed("Reinstall the webhook's server or, if it was removed on purpose, delete its configuration.", w.command("delete"))
}

func noEndpoints(e *exam, w *webhook) *verdict {
	return onBackend(func(_ *exam, w *webhook, b *backend) *verdict {
		switch {
		case b.port(w) == nil || len(b.ready) > 0:
			return nil
		case b.noEndpoints != "":
			return notChecked(b.noEndpoints)
		}
		v := found(w.ifFailsClosed(Error), "Service %s has no ready endpoint, so requests %s.", b, w.consequence())
		if !w.failsClosed() {
			return v.fixed("Get its Pods ready or, if it was removed on purpose, delete its configuration.")
		}
		return v.fixed("Get its Pods ready. To let requests through until then, unchecked, set failurePolicy: Ignore.",
			w.patchCommand("failurePolicy", `"Ignore"`))
	})(e, w)
}

// serviceAt returns the Service that a URL's host stands for. The answer is no
// for a host outside the cluster.
func (s *Snapshot) serviceAt(host string) (namespace, name string, inside answer) {
	parts := strings.Split(strings.TrimSuffix(host, "."), ".")
	named := len(parts) >= 3 && parts[2] == "svc"
	if named && (len(parts) == 3 || parts[len(parts)-1] == "local") {
		return parts[1], parts[0], answer{certainty: yes}
	}
	for _, service := range s.services {
		hasAddress := service.Spec.ClusterIP == host || slices.Contains(service.Spec.ClusterIPs, host)
		// A cluster's domain need not end in .local, so any NAME.NAMESPACE.svc.* counts if there is such a Service.
		hasName := named && service.Name == parts[0] && service.Namespace == parts[1]
		if hasAddress || hasName {
			return service.Namespace, service.Name, answer{certainty: yes}
		}
	}
	if ip, reason := net.ParseIP(host), s.whyUnread(services, ""); ip != nil && !ip.IsLoopback() && reason != "" {
		return "", "", answer{certainty: unknown, why: reason}
	}
	return "", "", answer{}
}

func urlInCluster(e *exam, w *webhook) *verdict {
	if w.ClientConfig.URL == nil {
		return nil
	}
	address := webhookconfig.Address(w.Entry)
	namespace, name, inside := e.serviceAt(address.Hostname())
	return inside.finding(Warning,
		"Its URL points to %s, inside the cluster, where an API server often has no DNS and no route.", address.Hostname()).
		fixed(fmt.Sprintf("Replace clientConfig.url by clientConfig.service: {namespace: %s, name: %s, port: %s, path: %s}.",
			namespace, name, cmp.Or(address.Port(), "443"), cmp.Or(address.Path, "/")))
}

func firewallPort(e *exam, w *webhook) *verdict {
	b := e.backendOf(w)
	switch {
	case b == nil || (e.version != nil && !e.gke):
		return nil
	case e.version == nil:
		return notChecked("whether the cluster is GKE is not known")
	case b.noEndpoints != "":
		return notChecked(b.noEndpoints)
	case b.service == nil || b.port(w) == nil:
		return nil
	}
	for _, slice := range b.slices {
		i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool { return ptr.Deref(p.Name, "") == b.port(w).Name })
		if i < 0 {
			continue
		}
		if port := ptr.Deref(slice.Ports[i].Port, 443); port != 443 && port != 10250 {
			return found(Info, "Its Pods listen on port %d. The control plane of a private GKE cluster reaches only 443 and 10250.", port).
				fixed(fmt.Sprintf(
					"Serve on 10250, or add a firewall rule that lets the control plane's range reach tcp:%d on the nodes.", port))
		}
	}
	return nil
}

func caInvalid(e *exam, w *webhook) *verdict {
	bundle, service := w.ClientConfig.CABundle, w.ClientConfig.Service
	cas := trust.ParseCertificates(bundle)
	var problem string
	switch {
	case service == nil || (service.Namespace == corev1.NamespaceDefault && service.Name == "kubernetes"):
		return nil
	case w.unverified == skipsVerification:
		return nil
	case w.unverified == placeholder:
		return notChecked("the caBundle is a placeholder")
	// In a manifest an empty caBundle is normal: something fills it in after it is applied.
	case len(bytes.TrimSpace(bundle)) == 0 && !e.live:
		return nil
	case len(bytes.TrimSpace(bundle)) == 0:
		problem = "is empty"
	case len(cas) == 0:
		problem = "holds no PEM certificate"
	case !slices.ContainsFunc(cas, func(ca *x509.Certificate) bool { return !e.Now.Before(ca.NotBefore) && !e.Now.After(ca.NotAfter) }):
		last := lastToExpire(cas)
		problem = fmt.Sprintf("has no certificate in date (the last is valid from %s to %s)",
			last.NotBefore.Format(time.DateOnly), last.NotAfter.Format(time.DateOnly))
	default:
		return nil
	}
	return found(w.ifFailsClosed(Error), "Its caBundle %s, so the API server cannot trust it and requests %s.", problem, w.consequence()).
		fixed("Set clientConfig.caBundle to the CA of its serving certificate, or get whatever injects that running again.")
}

func lastToExpire(cas []*x509.Certificate) *x509.Certificate {
	return slices.MaxFunc(cas, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
}

func caExpiring(e *exam, w *webhook) *verdict {
	cas := trust.ParseCertificates(w.ClientConfig.CABundle)
	if len(cas) == 0 || w.unverified != 0 {
		return nil
	}
	last := lastToExpire(cas)
	if left := last.NotAfter.Sub(e.Now); left < 0 || left > min(30*24*time.Hour, last.NotAfter.Sub(last.NotBefore)/10) {
		return nil
	}
	return found(Warning, "The last CA in its caBundle expires at %s.", last.NotAfter.Format(time.RFC3339)).
		fixed("Add a new CA to clientConfig.caBundle, and then serve a certificate from it.")
}
