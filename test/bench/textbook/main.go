// The textbook webhook does the benchmark's job as controller-runtime's examples
// would: decode a typed Pod, change it, and diff. Its arguments are the floor's.
package main

import (
	"context"
	"encoding/json"
	"log"
	"net/http"
	"net/netip"
	"os"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

func main() {
	logf.SetLogger(logr.Discard())
	address, decoder := netip.MustParseAddrPort(os.Args[1]), admission.NewDecoder(scheme.Scheme)
	server := webhook.NewServer(webhook.Options{Host: address.Addr().String(), Port: int(address.Port()), CertDir: os.Args[2]})
	handler := admission.HandlerFunc(func(_ context.Context, request admission.Request) admission.Response {
		pod := &corev1.Pod{}
		if err := decoder.Decode(request, pod); err != nil {
			return admission.Errored(http.StatusBadRequest, err)
		}
		mutate(pod)
		changed, err := json.Marshal(pod)
		if err != nil {
			return admission.Errored(http.StatusInternalServerError, err)
		}
		return admission.PatchResponseFromRaw(request.Object.Raw, changed)
	})
	server.Register("/", &admission.Webhook{Handler: handler})
	log.Fatal(server.Start(context.Background()))
}

var requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("128Mi")}

func mutate(pod *corev1.Pod) {
	metav1.SetMetaDataLabel(&pod.ObjectMeta, "injected", "yes-please")
	if !slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == "log-shipper" }) {
		pod.Spec.Containers = append(pod.Spec.Containers,
			corev1.Container{Name: "log-shipper", Image: "registry.example/log-shipper:3.1.4", Args: []string{"--source=/var/log/app"}})
	}
	for i := range pod.Spec.Containers {
		c := &pod.Spec.Containers[i]
		if !slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == "CLUSTER_NAME" }) {
			c.Env = append(c.Env, corev1.EnvVar{Name: "CLUSTER_NAME", Value: "bench"})
		}
		if c.Resources.Requests == nil {
			c.Resources.Requests = corev1.ResourceList{}
		}
		for name, amount := range requests {
			if _, has := c.Resources.Requests[name]; !has {
				c.Resources.Requests[name] = amount
			}
		}
	}
}
