package health

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// farewell is written to an idle connection before it is closed.
//
// The API server may be sending a request on it at that very moment, and does not send one again that
// meets a closed connection. But it takes these bytes for the answer, and does retry that, at once and on
// another connection. If it was sending nothing, it logs a line and drops the connection.
const farewell = "HTTP/1.1 429 Too Many Requests\r\nRetry-After: 0\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"

// farewellTimeout is how long a caller has to read that, and to finish sending. Closing a
// connection with unread data resets it, and the farewell could be lost.
const farewellTimeout = time.Second

// connections is a listener that bounds how many are open.
//
// When there is no room for a new one, the address that holds the most gives up the one that has been
// idle the longest. So whoever opens thousands pays for it, and the API server is still served.
type connections struct {
	net.Listener
	limit int

	mu sync.Mutex
	// open is in the order in which they were accepted or last went idle.
	open []*conn
	// leaving are those that have had their farewell, the earliest first.
	leaving []*conn
}

// A conn is a connection that can be dismissed.
type conn struct {
	net.Conn
	from      netip.Addr
	accepted  time.Time
	busy      bool // guarded by the listener's mutex
	dismissed atomic.Bool
}

func (l *connections) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: accepted, accepted: time.Now()}
	if address, ok := accepted.RemoteAddr().(*net.TCPAddr); ok {
		c.from = address.AddrPort().Addr()
	}
	for !l.admit(c) {
		time.Sleep(pollInterval) // each has a request in progress, and those have deadlines
	}
	return c, nil
}

func (l *connections) admit(c *conn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.open) >= l.limit {
		idle := l.mostDispensable()
		if idle == nil {
			return false
		}
		l.dismiss(idle)
	}
	// In a flood, those that take their time to leave would outnumber all others.
	for len(l.leaving) > l.limit/8 {
		l.leaving[0].abort()
		l.leaving = slices.Delete(l.leaving, 0, 1)
	}
	l.open = append(l.open, c)
	return true
}

func (l *connections) mostDispensable() (choice *conn) {
	held, busy := map[netip.Addr]int{}, 0
	for _, c := range l.open {
		held[c.from]++
		if c.busy {
			busy++
		}
	}
	for _, c := range l.open {
		// Under real overload a new connection is about to carry a request, which may not be sent again.
		if busy > l.limit/2 && time.Since(c.accepted) < farewellTimeout {
			continue
		}
		if !c.busy && (choice == nil || held[c.from] > held[choice.from]) {
			choice = c
		}
	}
	return choice
}

// track is a server's ConnState.
func (l *connections) track(accepted net.Conn, state http.ConnState) {
	c, _ := accepted.(*conn)
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case state == http.StateClosed || state == http.StateHijacked:
		l.open, l.leaving = without(l.open, c), without(l.leaving, c)
	case state == http.StateActive:
		c.busy = true
	case state == http.StateIdle && !c.dismissed.Load():
		c.busy = false
		l.open = append(without(l.open, c), c)
	}
}

// without searches from the end, where the connections in use are.
func without(conns []*conn, c *conn) []*conn {
	for i, other := range slices.Backward(conns) {
		if other == c {
			return slices.Delete(conns, i, i+1)
		}
	}
	return conns
}

// dismissIdle reports how many connections are left.
func (l *connections) dismissIdle() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range slices.Clone(l.open) {
		if !c.busy {
			l.dismiss(c)
		}
	}
	return len(l.open) + len(l.leaving)
}

func (l *connections) dismiss(c *conn) {
	l.open, l.leaving = without(l.open, c), append(l.leaving, c)
	c.dismissed.Store(true)
	time.AfterFunc(farewellTimeout, c.abort)
	go func() { _, _ = io.WriteString(c.Conn, farewell) }() // it waits for a handshake in progress
}

// abort closes a connection without waiting to say so in TLS.
func (c *conn) abort() {
	if secured, ok := c.Conn.(*patientConn); ok {
		_ = secured.secured.NetConn().Close()
	} else {
		_ = c.Close()
	}
}

// Read hides from net/http what arrives after the farewell, until the caller hangs up.
func (c *conn) Read(p []byte) (int, error) {
	for {
		n, err := c.Conn.Read(p)
		if !c.dismissed.Load() {
			return n, err
		}
		if err != nil {
			return 0, io.EOF
		}
	}
}

// Write drops the answer to a request that was read just before the farewell.
func (c *conn) Write(p []byte) (int, error) {
	if c.dismissed.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

// ConnectionState is for Request.TLS.
func (c *conn) ConnectionState() tls.ConnectionState {
	if secured, ok := c.Conn.(*patientConn); ok {
		return secured.ConnectionState()
	}
	return tls.ConnectionState{}
}

// CloseWrite lets net/http finish an error reply to a client that is still sending.
func (c *conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}
