package endpoints

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	discoveryv1 "k8s.io/api/discovery/v1"
)

// dialTimeout is short, because a NetworkPolicy may drop the packets, and a repair may be waiting.
const dialTimeout = time.Second

// maxDials bounds one survey. The endpoints beyond it count as out of reach.
const maxDials = 256

// A Server is an endpoint, with the certificate chains that it serves. A port that cannot be reached, or has no TLS, gives none.
type Server struct {
	Name   string
	Ready  bool
	Chains [][]*x509.Certificate
}

// Survey makes a TLS handshake with each port of each endpoint.
func (w *Watcher) Survey(ctx context.Context) []Server { return survey(ctx, w.Values()) }

// Survey does so for a Service that is not watched.
func Survey(ctx context.Context, client kubernetes.Interface, namespace, service string) ([]Server, error) {
	list, err := client.DiscoveryV1().EndpointSlices(namespace).List(ctx, metav1.ListOptions{LabelSelector: selector(service)})
	if err != nil {
		return nil, fmt.Errorf("reading the endpoints of Service %q: %w", service, err)
	}
	var all []*discoveryv1.EndpointSlice
	for i := range list.Items {
		all = append(all, &list.Items[i])
	}
	return survey(ctx, all), nil
}

func survey(ctx context.Context, all []*discoveryv1.EndpointSlice) (servers []Server) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	var (
		dials  sync.WaitGroup
		mu     sync.Mutex
		count  int
		byName = map[string]*Server{}
	)
	for _, slice := range all {
		for _, endpoint := range slice.Endpoints {
			server := cmp.Or(byName[Name(endpoint)], &Server{Name: Name(endpoint), Ready: IsReady(endpoint)})
			byName[server.Name] = server
			for _, port := range slice.Ports {
				if count++; len(endpoint.Addresses) == 0 || port.Port == nil || count > maxDials {
					continue
				}
				dials.Go(func() {
					if chain := chainAt(ctx, net.JoinHostPort(endpoint.Addresses[0], strconv.Itoa(int(*port.Port)))); chain != nil {
						mu.Lock()
						defer mu.Unlock()
						server.Chains = append(server.Chains, chain)
					}
				})
			}
		}
	}
	dials.Wait()
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		servers = append(servers, *byName[name])
	}
	return servers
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
