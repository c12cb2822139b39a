package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/pkg/certs"
	"graft.sh/graft/pkg/health"
)

type serveFlags struct {
	connection
	names
	exclusionFlags
	logFlags

	address                                   string
	port, probePort, metricsPort, servicePort uint16
	url, clientCA                             string
	dnsNames                                  []string
	injectOnly, admitNodeCritical             bool
	logDecisions, recordChanges               bool
	endpointSettle                            time.Duration

	certs  certs.Options
	server health.Options
}

func (f *serveFlags) bind(flags *pflag.FlagSet) {
	flags.SortFlags = false
	f.connection.bind(flags)
	f.names.bind(flags)

	flags.StringVar(&f.address, "bind-address", "", "IP address to listen on (default: all, IPv4 and IPv6)")
	flags.Uint16Var(&f.port, "port", 9443, "port for webhooks")
	flags.Uint16Var(&f.probePort, "probe-port", 8081, "port for /healthz and /readyz")
	flags.Uint16Var(&f.metricsPort, "metrics-port", 8080, "port for /metrics; 0 turns it off")
	flags.Uint16Var(&f.servicePort, "service-port", 443, "the Service's port")
	flags.BoolVar(&f.server.SkipAddressCheck, "skip-address-check", false,
		"be ready although the Service does not lead to --port, as when a proxy in the Pod listens in Graft's place")
	flags.StringVar(&f.url, "url", "",
		"https://HOST[:PORT] for the API server to dial in place of the Service, when Graft runs outside the cluster")
	flags.StringVar(&f.clientCA, "client-ca", "", "PEM file of CAs; only callers with a certificate from one of them are served")

	flags.BoolVar(&f.certs.External, "external-certs", false, "follow a Secret that someone else keeps, and never write it")
	flags.StringSliceVar(&f.dnsNames, "dns-names", nil, "more DNS names for the certificate")
	flags.DurationVar(&f.certs.CALifetime, "ca-lifetime", certs.DefaultCALifetime, "how long a new CA is valid")
	flags.DurationVar(&f.certs.CertLifetime, "cert-lifetime", 0,
		"how long a new certificate is valid; it is renewed with a third left (default: 8760h, or the CA's if that is less)")
	flags.DurationVar(&f.certs.Settle, "ca-settle", 0,
		"how long a new CA is in the caBundle before it is used (default: 30s, or a sixth of --cert-lifetime if that is less)")
	flags.DurationVar(&f.certs.Grace, "ca-grace", 0,
		"how long an old CA stays in the caBundle after that (default: 1h, or --cert-lifetime if that is less)")

	flags.BoolVar(&f.injectOnly, "inject-only", false, "write no entries; only keep the caBundle of those that are there")
	f.exclusionFlags.bind(flags)
	flags.BoolVar(&f.admitNodeCritical, "admit-node-critical-pods", true,
		"while no replica answers, admit a network plugin's Pods: hostNetwork, a system priority, and rights in the whole cluster")
	flags.DurationVar(&f.endpointSettle, "endpoint-settle", 3*time.Second,
		"how long the Service must have had a ready endpoint before a new entry fails closed; a deleted policy stays for 5 times that")
	flags.DurationVar(&f.server.DrainDelay, "drain-delay", health.DefaultDrainDelay, "least time to keep answering after SIGTERM")
	flags.DurationVar(&f.server.DrainTimeout, "drain-timeout", health.DefaultDrainTimeout, "most time to keep answering after SIGTERM")
	flags.BoolVar(&f.recordChanges, "record-changes", false,
		"name the rules that change an object in its annotation graft.sh/changed-by")
	f.logFlags.bind(flags)
	flags.BoolVar(&f.logDecisions, "log-decisions", false,
		"log each rule that changes, refuses or exempts something, or would, with the requester and the object's name")
}

// complete checks the flags, and derives the options that follow from them.
func (f *serveFlags) complete(flags *pflag.FlagSet) error {
	f.inherit(flags)
	for _, step := range []func() error{
		f.names.complete, f.validate, f.completeListeners, f.completeClientCA,
		func() error { return checkDurations(flags) },
		func() error { return f.completeCerts(flags) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	if f.server.DrainTimeout < f.server.DrainDelay {
		return fmt.Errorf("--drain-timeout (%s) must be at least --drain-delay (%s)", f.server.DrainTimeout, f.server.DrainDelay)
	}
	if f.injectOnly && (len(f.excluded) > 0 || flags.Changed("exclude-platform-namespaces")) {
		return errors.New("with --inject-only Graft writes no entries, so it cannot exclude namespaces; " +
			"put a namespaceSelector in your entries")
	}
	return nil
}

func checkDurations(flags *pflag.FlagSet) (err error) {
	flags.Visit(func(flag *pflag.Flag) {
		if value, notDuration := flags.GetDuration(flag.Name); notDuration == nil && value <= 0 {
			err = fmt.Errorf("--%s must be more than zero", flag.Name)
		}
	})
	return err
}

func (f *serveFlags) completeListeners() error {
	switch {
	case f.address != "" && net.ParseIP(f.address) == nil:
		return fmt.Errorf("--bind-address %q is not an IP address", f.address)
	case f.port == 0 || f.probePort == 0 || f.servicePort == 0:
		return errors.New("--port, --probe-port and --service-port must be from 1 to 65535")
	case f.port == f.probePort || f.port == f.metricsPort || f.probePort == f.metricsPort:
		return errors.New("--port, --probe-port and --metrics-port must differ")
	}
	f.server.Addr, f.server.ProbeAddr = f.listenAddress(f.port), f.listenAddress(f.probePort)
	return nil
}

func (f *serveFlags) listenAddress(port uint16) string {
	if port == 0 {
		return "0" // the address that tells controller-runtime not to listen
	}
	return net.JoinHostPort(f.address, strconv.Itoa(int(port)))
}

func (f *serveFlags) completeClientCA() error {
	if f.clientCA == "" {
		return nil
	}
	text, err := os.ReadFile(f.clientCA)
	if err != nil {
		return fmt.Errorf("--client-ca: %w", err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return fmt.Errorf("--client-ca: %s holds no PEM certificate", f.clientCA)
	}
	f.server.ConfigureTLS = func(config *tls.Config) {
		config.ClientCAs = pool
		config.ClientAuth = tls.RequireAndVerifyClientCert
	}
	return nil
}

func (f *serveFlags) completeCerts(flags *pflag.FlagSet) error {
	host := f.service + "." + f.namespace + ".svc"
	if f.url != "" {
		var ok bool
		host, ok = hostOf(f.url)
		if !ok {
			return fmt.Errorf("--url %q must be https://HOST or https://HOST:PORT", f.url)
		}
	}
	for _, name := range f.dnsNames {
		if len(validation.IsDNS1123Subdomain(name)) > 0 && net.ParseIP(name) == nil {
			return fmt.Errorf("--dns-names: %q is not a DNS name", name)
		}
	}
	if f.certs.External && (flags.Changed("ca-lifetime") || flags.Changed("cert-lifetime")) {
		return errors.New("with --external-certs Graft issues nothing, so --ca-lifetime and --cert-lifetime cannot apply")
	}
	c := &f.certs
	c.Namespace = f.namespace
	c.Service = f.service
	c.Secret = f.secret
	c.State = f.caState()
	c.MutatingConfigurations = []string{f.configurations}
	c.ValidatingConfigurations = []string{f.configurations}
	c.Names = append([]string{host}, slices.DeleteFunc(f.dnsNames, func(name string) bool { return name == host })...)
	return c.Validate()
}

// hostOf returns the host of https://HOST[:PORT]. It reports false for any other URL.
func hostOf(address string) (string, bool) {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "https" || u.Hostname() == "" || !isPort(cmp.Or(u.Port(), "443")) {
		return "", false
	}
	hasMore := u.User != nil || (u.Path != "" && u.Path != "/") || strings.ContainsAny(address, "?#")
	return u.Hostname(), !hasMore
}

func isPort(text string) bool {
	port, err := strconv.Atoi(text)
	return err == nil && len(validation.IsValidPortNum(port)) == 0
}

// exclusionFlags say which namespaces policies never see.
type exclusionFlags struct {
	excluded []string
	platform bool
}

func (f *exclusionFlags) bind(flags *pflag.FlagSet) {
	flags.StringSliceVar(&f.excluded, "exclude-namespaces", nil,
		"namespaces that no policy sees, beside Graft's own, kube-system and kube-node-lease; one that ends in * is a prefix")
	flags.BoolVar(&f.platform, "exclude-platform-namespaces", true, "also exclude "+strings.Join(resource.PlatformNamespaces(), ", "))
}

func (f *exclusionFlags) validate() error {
	if err := resource.Exclusions(f.excluded).Validate(); err != nil {
		return fmt.Errorf("--exclude-namespaces: %w", err)
	}
	return nil
}

func (f *exclusionFlags) exclusions(own string) resource.Exclusions {
	all := slices.Concat(resource.Exclusions{own}, resource.SystemNamespaces(), f.excluded)
	if f.platform {
		all = append(all, resource.PlatformNamespaces()...)
	}
	return all
}
