package endpoints

import (
	"net/http/httptest"
	"slices"
	"testing"
)

func TestAChainThatIsTooLargeCountsAsOutOfReach(t *testing.T) {
	for length, want := range map[int]int{4: 4, 100: 0} {
		server := httptest.NewTLSServer(nil)
		served := &server.TLS.Certificates[0]
		served.Certificate = slices.Repeat(served.Certificate, length)
		if got := len(chainAt(t.Context(), server.Listener.Addr().String())); got != want {
			t.Errorf("of %d certificates it kept %d", length, got)
		}
		server.Close()
	}
}
