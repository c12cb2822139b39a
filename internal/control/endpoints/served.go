package endpoints

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	discoveryv1 "k8s.io/api/discovery/v1"
)

// dialTimeout is short, because a NetworkPolicy may drop the packets, and a repair may be waiting.
const dialTimeout = time.Second

// maxDials bounds one survey. The endpoints beyond it count as out of reach.
const maxDials = 256

// maxSlices and maxHandshake, in bytes, bound what the owner of a Service can make a survey hold.
const maxSlices, maxHandshake = 8, 24 << 10

// A Server is an endpoint, with the certificate chains that it serves. A port that cannot be reached, or has no TLS, gives none.
type Server struct {
	Name string
	// One that is Terminating is not Ready, but gets requests until every proxy knows that.
	Ready, Terminating bool
	Chains             [][]*x509.Certificate
}

// Survey makes a TLS handshake with each port of each endpoint.
func (w *Watcher) Survey(ctx context.Context) []Server { return survey(ctx, w.Values()) }

// Survey does so for a Service that is not watched.
func Survey(ctx context.Context, client kubernetes.Interface, namespace, service string) ([]Server, error) {
	options := metav1.ListOptions{LabelSelector: selector(service), Limit: maxSlices}
	list, err := client.DiscoveryV1().EndpointSlices(namespace).List(ctx, options)
	if err == nil && len(list.Items) == maxSlices {
		err = errors.New("it has too many EndpointSlices")
	}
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
			server := cmp.Or(byName[Name(endpoint)], &Server{
				Name: Name(endpoint), Ready: IsReady(endpoint), Terminating: ptr.Deref(endpoint.Conditions.Terminating, false),
			})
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
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil
	}
	client := tls.Client(limitedConn{conn, io.LimitReader(conn, maxHandshake)}, &tls.Config{
		InsecureSkipVerify: true, //nolint:gosec // nothing is sent, and the caller verifies the chain
		// This sees the chain even if the server goes on to demand a client certificate.
		VerifyConnection: func(state tls.ConnectionState) error {
			chain = state.PeerCertificates
			return nil
		},
	})
	_, _ = client.HandshakeContext(ctx), client.Close() // the chain was all
	return chain
}

type limitedConn struct {
	net.Conn
	reader io.Reader
}

func (c limitedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }
