package health

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
)

// A tlsListener gives a new connection the whole idle timeout for its first request.
//
// Under load the API server dials more connections than it comes to need, and
// keeps the spare ones. net/http would close those when the header timeout
// ends, and a request sent at that moment would fail.
type tlsListener struct {
	net.Listener
	config *tls.Config
	log    logr.Logger
	logs   *rate.Limiter
}

func newTLSListener(listener net.Listener, config *tls.Config, log logr.Logger) *tlsListener {
	return &tlsListener{listener, config, log, rate.NewLimiter(rate.Every(10*time.Second), 3)}
}

func (l *tlsListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	secured := tls.Server(conn, l.config)
	return &patientConn{Conn: secured, secured: secured, listener: l}, nil
}

type patientConn struct {
	net.Conn
	secured  *tls.Conn
	listener *tlsListener
	used     bool
}

// ConnectionState shakes hands. net/http calls it before it reads, for Request.TLS.
func (c *patientConn) ConnectionState() tls.ConnectionState {
	// Setting a deadline fails only on a closed connection, which Read reports.
	_ = c.SetDeadline(time.Now().Add(headerTimeout))
	err := c.secured.Handshake() //nolint:noctx // the deadline bounds it
	// Whoever only checks that the port is open hangs up at once.
	if err != nil && !errors.Is(err, io.EOF) && c.listener.logs.Allow() {
		c.listener.log.Info("TLS handshake failed", "from", c.RemoteAddr().String(), "reason", err.Error())
	}
	return c.secured.ConnectionState()
}

func (c *patientConn) Read(p []byte) (int, error) {
	if !c.used {
		c.used = true
		_ = c.SetDeadline(time.Now().Add(idleTimeout))
		defer func() { _ = c.SetReadDeadline(time.Now().Add(headerTimeout)) }()
	}
	return c.Conn.Read(p)
}

// CloseWrite lets net/http finish an error reply to a client that is still sending.
func (c *patientConn) CloseWrite() error { return c.secured.CloseWrite() }
