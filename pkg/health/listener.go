package health

import (
	"crypto/tls"
	"net"
	"time"
)

// A tlsListener gives a new connection the whole idle timeout for its first request.
//
// Under load the API server dials more connections than it comes to need, and
// keeps the spare ones. net/http would close those when the header timeout
// ends, and a request sent at that moment would fail.
type tlsListener struct {
	net.Listener
	config *tls.Config
}

func (l tlsListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	secured := tls.Server(conn, l.config)
	return &patientConn{Conn: secured, secured: secured}, nil
}

type patientConn struct {
	net.Conn
	secured *tls.Conn
	used    bool
}

func (c *patientConn) Read(p []byte) (int, error) {
	if c.used {
		return c.Conn.Read(p)
	}
	c.used = true
	// Setting a deadline fails only on a closed connection, which Read reports.
	_ = c.SetDeadline(time.Now().Add(headerTimeout))
	if err := c.secured.Handshake(); err != nil { //nolint:noctx // the deadline bounds it
		return 0, err
	}
	_ = c.SetDeadline(time.Now().Add(idleTimeout))
	defer func() { _ = c.SetReadDeadline(time.Now().Add(headerTimeout)) }()
	return c.Conn.Read(p)
}

// CloseWrite lets net/http finish an error reply to a client that is still sending.
func (c *patientConn) CloseWrite() error { return c.secured.CloseWrite() }
