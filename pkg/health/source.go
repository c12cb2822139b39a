package health

import (
	"crypto/tls"
	"path/filepath"
)

// A Source has the certificate to serve. A certs.Keeper is one.
//
// If it also has the method CheckAddress(port int32) error, a starting replica is not
// ready until that has passed for the port that the Server listens on.
type Source interface {
	GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error)
	// Ready says why the API server would not trust the certificate.
	Ready() error
}

// SetSource says where the certificate comes from.
func (s *Server) SetSource(source Source) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.options.EnvtestCertDir == "" {
		s.source = source
	}
}

func (s *Server) currentSource() Source {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.source
}

// GetCertificate returns what the Server serves. It fits [tls.Config], so another server
// that is set up before the Source exists, such as the one for metrics, can serve the same.
func (s *Server) GetCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	return s.currentSource().GetCertificate(hello)
}

// checkAddress passes for good once it has passed. A later edit of the Service meets every
// replica alike, and taking them all out would mend nothing.
func (s *Server) checkAddress() error {
	source, canTell := s.currentSource().(interface{ CheckAddress(port int32) error })
	if !canTell || s.options.SkipAddressCheck || s.addressProven.Load() {
		return nil
	}
	port := s.port.Load()
	if port == 0 {
		return errNotListening
	}
	// A Source that is not ready may not have read all that points to it.
	hasRead := s.currentSource().Ready() == nil
	if err := source.CheckAddress(port); err != nil {
		return err
	}
	s.addressProven.CompareAndSwap(false, hasRead)
	return nil
}

// A fixedSource has one certificate, or the reason why it has none.
type fixedSource struct {
	certificate tls.Certificate
	err         error
}

func loadFiles(dir string) *fixedSource {
	certificate, err := tls.LoadX509KeyPair(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"))
	return &fixedSource{certificate, err}
}

func (f *fixedSource) Ready() error { return f.err }

func (f *fixedSource) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if f.err != nil {
		return nil, f.err
	}
	return &f.certificate, nil
}
