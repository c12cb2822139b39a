package endpoints

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"graft.sh/graft/internal/control/watch"
)

// ErrMisdirected means that a Service does not lead to the port that a replica listens on.
var ErrMisdirected = errors.New("requests would not reach this replica")

// ErrOtherPort is the kind of ErrMisdirected in which the Service leads to some port of the Pod.
var ErrOtherPort = fmt.Errorf("%w", ErrMisdirected)

// Self is how a replica finds itself among a Service's endpoints.
type Self struct {
	// InPod is false for a process outside the cluster, which is never among them.
	InPod bool
	// Names holds its host name and its IP addresses.
	Names []string
}

// FindSelf describes this process, given how it reaches the API server.
func FindSelf(config *rest.Config) Self {
	host, _ := os.Hostname()             // either this
	addresses, _ := net.InterfaceAddrs() // or these will do
	self := Self{InPod: config.BearerTokenFile == "/var/run/secrets/kubernetes.io/serviceaccount/token", Names: []string{host}}
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok {
			self.Names = append(self.Names, network.IP.String())
		}
	}
	return self
}

// Is reports whether an endpoint is this process.
func (s Self) Is(endpoint discoveryv1.Endpoint) bool {
	return slices.ContainsFunc(s.Names, func(name string) bool {
		return name == Name(endpoint) || slices.Contains(endpoint.Addresses, name)
	})
}

// A Service follows a Service and its endpoints.
type Service struct {
	Endpoints *Watcher
	Spec      *watch.Mirror[*corev1.ServiceSpec]

	namespace, name string
	self            Self
}

// NewService returns a Service whose two watches have yet to be run.
func NewService(client kubernetes.Interface, namespace, name string, self Self) *Service {
	options := watch.Options{What: fmt.Sprintf("Service %q", name), Name: name}
	spec := watch.New(client.CoreV1().Services(namespace), options, func(s *corev1.Service) *corev1.ServiceSpec { return &s.Spec })
	return &Service{NewWatcher(client, namespace, name), spec, namespace, name, self}
}

// IsExternalName reports whether the Service is only a name for another host.
func (s *Service) IsExternalName() bool {
	spec, exists := s.Spec.Get(s.namespace, s.name)
	return exists && spec.Type == corev1.ServiceTypeExternalName
}

// Leads returns an error unless a port of the Service leads to the port that this replica listens on.
func (s *Service) Leads(servicePort, listening int32) error {
	if err := s.Endpoints.Err(); err != nil {
		return err
	}
	p := path{name: s.name, self: s.self, slices: s.Endpoints.Values()}
	switch err := s.Spec.Err(); {
	case apierrors.IsForbidden(err):
		// The endpoints still show whether any port leads here, if this Pod is among them. With
		// the Service unknown, there is no telling whether it ever will be.
		p.self.InPod = false
		return p.endsAt(listening, func(string) bool { return true })
	case err != nil:
		return err
	}
	spec, _ := s.Spec.Get(s.namespace, s.name)
	return p.leads(spec, servicePort, listening)
}

// A path is the way from a Service to one replica.
type path struct {
	name   string
	self   Self
	slices []*discoveryv1.EndpointSlice
}

func (p path) leads(spec *corev1.ServiceSpec, servicePort, listening int32) error {
	switch {
	case spec == nil && p.self.InPod:
		return fmt.Errorf("%w: there is no Service %q", ErrMisdirected, p.name)
	case spec == nil || spec.Type == corev1.ServiceTypeExternalName:
		return nil // the way lies outside the cluster, where it cannot be seen
	}
	at := slices.IndexFunc(spec.Ports, func(port corev1.ServicePort) bool { return port.Port == servicePort })
	if at < 0 {
		return fmt.Errorf("%w: the API server calls port %d of Service %q, which has no such port", ErrMisdirected, servicePort, p.name)
	}
	port := spec.Ports[at]
	if len(spec.Selector) > 0 && port.TargetPort.Type == intstr.Int {
		return p.compare([]int32{port.TargetPort.IntVal}, listening)
	}
	// Each Pod gives a named port its own number, and only its endpoint shows which.
	p.self.InPod = p.self.InPod && len(spec.Selector) > 0 // whoever writes endpoints by hand may list a proxy
	return p.endsAt(listening, func(name string) bool { return name == port.Name })
}

// endsAt checks the wanted ports of this replica's own endpoint.
func (p path) endsAt(listening int32, wanted func(portName string) bool) error {
	var listed bool
	var ports []int32
	for _, slice := range p.slices {
		if !slices.ContainsFunc(slice.Endpoints, p.self.Is) {
			continue
		}
		listed = true
		for _, port := range slice.Ports {
			if port.Port != nil && wanted(ptr.Deref(port.Name, "")) {
				ports = append(ports, *port.Port)
			}
		}
	}
	switch {
	case listed:
		return p.compare(ports, listening)
	case p.self.InPod:
		return fmt.Errorf("this Pod is not among the endpoints of Service %q yet; if that lasts, check the Service's selector", p.name)
	default:
		return nil
	}
}

func (p path) compare(ports []int32, listening int32) error {
	switch {
	case slices.Contains(ports, listening):
		return nil
	case len(ports) == 0:
		return fmt.Errorf("%w: the targetPort of Service %q names a port that this Pod does not declare", ErrMisdirected, p.name)
	default:
		return fmt.Errorf("%w: it listens on port %d, and Service %q leads to port %d", ErrOtherPort, listening, p.name, ports[0])
	}
}
