package certs

import (
	"crypto/tls"
	"crypto/x509"
	"testing"
	"time"

	"graft.sh/graft/internal/control/endpoints"
	"graft.sh/graft/internal/rig"
	"graft.sh/graft/internal/trust"
)

func TestACAIsInUseWhileAPodDrainsWithIt(t *testing.T) {
	data := rig.CertManagerPair(t, "a.b.svc", time.Now().Add(time.Hour))
	chains := [][]*x509.Certificate{{rig.Try(tls.X509KeyPair(data[trust.CertKey], data[trust.KeyKey])).Must(t).Leaf}}
	for _, server := range []endpoints.Server{{Name: "ready", Ready: true}, {Name: "draining", Terminating: true}, {Name: "unready"}} {
		server.Chains = chains
		if got := inUse([]endpoints.Server{server}, trust.ParseBundle(data[trust.CACertKey]), time.Now()); (got == nil) != (server.Name == "unready") {
			t.Errorf("a Pod that is %s keeps %q", server.Name, got)
		}
	}
}
