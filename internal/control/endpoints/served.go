package endpoints

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"strconv"
	"sync"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
)

// dialTimeout is short, because a NetworkPolicy may drop the packets, and a repair may be waiting.
const dialTimeout = time.Second

// Served returns the certificate chains that the ready endpoints serve, on any of their ports.
// A port that cannot be reached, or has no TLS, gives nothing.
func (w *Watcher) Served(ctx context.Context) [][]*x509.Certificate {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return served(ctx, w.Values())
}

func served(ctx context.Context, all []*discoveryv1.EndpointSlice) [][]*x509.Certificate {
	addresses := readyAddresses(all)
	chains := make([][]*x509.Certificate, len(addresses))
	var dials sync.WaitGroup
	for i, address := range addresses {
		dials.Go(func() { chains[i] = chainAt(ctx, address) })
	}
	dials.Wait()
	return chains
}

func readyAddresses(all []*discoveryv1.EndpointSlice) (addresses []string) {
	for _, slice := range all {
		for _, endpoint := range slice.Endpoints {
			for _, port := range slice.Ports {
				if IsReady(endpoint) && len(endpoint.Addresses) > 0 && port.Port != nil {
					addresses = append(addresses, net.JoinHostPort(endpoint.Addresses[0], strconv.Itoa(int(*port.Port))))
				}
			}
		}
	}
	return addresses
}

func chainAt(ctx context.Context, address string) (chain []*x509.Certificate) {
	dialer := tls.Dialer{Config: &tls.Config{
		InsecureSkipVerify: true, //nolint:gosec // nothing is sent, and the caller verifies the chain
		// This sees the chain even if the server goes on to demand a client certificate.
		VerifyConnection: func(state tls.ConnectionState) error {
			chain = state.PeerCertificates
			return nil
		},
	}}
	if conn, err := dialer.DialContext(ctx, "tcp", address); err == nil {
		_ = conn.Close() // the handshake was all
	}
	return chain
}
