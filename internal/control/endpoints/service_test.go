package endpoints

import (
	"errors"
	"net"
	"net/http/httptest"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func slice(address, portName string, port int32) *discoveryv1.EndpointSlice {
	return &discoveryv1.EndpointSlice{
		Endpoints: []discoveryv1.Endpoint{{Addresses: []string{address}}},
		Ports:     []discoveryv1.EndpointPort{{Name: &portName, Port: &port}},
	}
}

func TestWhetherAServiceLeadsToThisReplica(t *testing.T) {
	const me, other = "192.0.2.1", "192.0.2.2"
	spec := func(port int32, target string) *corev1.ServiceSpec {
		return &corev1.ServiceSpec{
			Selector: map[string]string{"a": "b"}, Ports: []corev1.ServicePort{{Name: "https", Port: port, TargetPort: intstr.Parse(target)}},
		}
	}
	byHand := &corev1.ServiceSpec{Ports: spec(443, "443").Ports}
	for name, c := range map[string]struct {
		spec            *corev1.ServiceSpec
		slice           *discoveryv1.EndpointSlice
		outside, proven bool
		want            string
	}{
		"a number":                            {spec: spec(443, "9443")},
		"another number":                      {spec: spec(443, "10250"), proven: true, want: "leads to port 10250"},
		"a name":                              {spec: spec(443, "webhook"), slice: slice(me, "https", 9443)},
		"a name for another number":           {spec: spec(443, "webhook"), slice: slice(me, "https", 10250), proven: true, want: "leads to port 10250"},
		"a name that the Pod lacks":           {spec: spec(443, "webhook"), slice: slice(me, "metrics", 9443), proven: true, want: "does not declare"},
		"another Pod's number proves nothing": {spec: spec(443, "webhook"), slice: slice(other, "https", 9443), want: "not among the endpoints"},
		"a port that the Service lacks":       {spec: spec(8443, "9443"), proven: true, want: "no such port"},
		"no Service":                          {proven: true, want: "there is no Service"},
		"no Service, outside the cluster":     {outside: true},
		"a name, outside the cluster":         {spec: spec(443, "webhook"), outside: true},
		"an ExternalName":                     {spec: &corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName}},
		"endpoints by hand, to a proxy":       {spec: byHand, slice: slice(other, "https", 1)},
		"endpoints by hand, to another port":  {spec: byHand, slice: slice(me, "https", 1), proven: true, want: "leads to port 1"},
	} {
		p := path{name: "s", self: Self{InPod: !c.outside, Names: []string{me}}}
		if c.slice != nil {
			p.slices = append(p.slices, c.slice)
		}
		err := p.leads(c.spec, 443, 9443)
		if (err == nil) != (c.want == "") || errors.Is(err, ErrMisdirected) != c.proven || (err != nil && !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestASurveyGivesEachEndpointWhatItServesOnAnyPort(t *testing.T) {
	secure, plain := httptest.NewTLSServer(nil), httptest.NewServer(nil)
	defer secure.Close()
	defer plain.Close()
	at := func(server *httptest.Server) *discoveryv1.EndpointSlice {
		address, _ := server.Listener.Addr().(*net.TCPAddr)
		return slice(address.IP.String(), "", int32(address.AddrPort().Port()))
	}
	unready := at(plain)
	unready.Endpoints[0].Conditions.Ready, unready.Endpoints[0].TargetRef = new(false), &corev1.ObjectReference{Name: "unready"}
	servers := survey(t.Context(), []*discoveryv1.EndpointSlice{at(secure), unready, at(plain)})
	if len(servers) != 2 || !servers[0].Ready || len(servers[0].Chains) != 1 || !servers[0].Chains[0][0].Equal(secure.Certificate()) ||
		servers[1].Ready || servers[1].Chains != nil {
		t.Errorf("got %v", servers)
	}
}
