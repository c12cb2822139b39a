// Package deadlock finds the policies that gate the Pods of another webhook which gates Graft's own.
// With both down, neither could start.
//
// Package doctor decides. This package reads only the few objects that its rule needs, since it
// runs in a replica while a policy is being applied.
package deadlock

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"

	"graft.sh/graft/internal/control/list"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/pkg/doctor"
)

const (
	rule = "mutual-deadlock"
	// These bound the requests and the memory. Few clusters have a dozen webhooks that gate Pods.
	maxServices, maxEntries, maxWorkloads = 16, 400, 8
)

// Find returns warnings about the entries that Graft has, or would have, in the configurations of some name.
// Their paths name their policies.
func Find(ctx context.Context, client kubernetes.Interface, name string, own []webhookconfig.Entry) ([]string, error) {
	s := &search{client: client, snapshot: doctor.NewSnapshot()}
	s.addEntries(webhookconfig.Ref{Kind: webhookconfig.Mutating, Name: name}, own)
	if s.services == nil {
		return nil, s.err
	}
	if hasPods, err := s.addBackend(ctx, s.services[0]); !hasPods {
		return nil, err // Graft runs outside the cluster, where no webhook can gate it
	}
	s.entries = 0
	for _, kind := range []webhookconfig.Kind{webhookconfig.Mutating, webhookconfig.Validating} {
		request := client.AdmissionregistrationV1().RESTClient().Get().Resource(kind.Resource())
		others := metav1.ListOptions{FieldSelector: fields.OneTermNotEqualSelector("metadata.name", name).String()}
		if _, err := list.Each(ctx, request, list.Whole, others, func(config *webhookconfig.Config) error {
			s.addEntries(webhookconfig.Ref{Kind: kind, Name: config.Name}, config.Entries)
			return nil
		}); err != nil {
			return nil, fmt.Errorf("listing the other webhooks: %w", err)
		}
	}
	for _, service := range s.services[1:] {
		if _, err := s.addBackend(ctx, service); err != nil {
			return nil, err
		}
	}
	return s.warnings(name, own), s.err
}

type search struct {
	client   kubernetes.Interface
	snapshot *doctor.Snapshot
	services []types.NamespacedName
	entries  int
	err      error
}

func add[T any](s *search, kind schema.GroupVersionKind, object T) {
	text, err := json.Marshal(object)
	s.err = errors.Join(s.err, err, s.snapshot.Add(kind, text, ""))
}

// addEntries adds those that may keep a Pod from being created, and have Pods of their own.
func (s *search) addEntries(ref webhookconfig.Ref, entries []webhookconfig.Entry) {
	config := &webhookconfig.Config{ObjectMeta: metav1.ObjectMeta{Name: ref.Name}}
	for _, entry := range entries {
		reference := entry.ClientConfig.Service
		if reference == nil || !webhookconfig.FailsClosed(&entry) || !slices.ContainsFunc(entry.Rules, namesPods) {
			continue
		}
		service := types.NamespacedName{Namespace: reference.Namespace, Name: reference.Name}
		if !slices.Contains(s.services, service) && len(s.services) < maxServices {
			s.services = append(s.services, service)
		}
		if s.entries < maxEntries {
			s.entries++
			entry.ClientConfig.CABundle = nil
			config.Entries = append(config.Entries, entry)
		}
	}
	add(s, admissionregistrationv1.SchemeGroupVersion.WithKind(string(ref.Kind)), config)
}

func namesPods(rule admissionregistrationv1.RuleWithOperations) bool {
	return sets.New(rule.Resources...).HasAny("pods", "pods/*", "*", "*/*")
}

// A workload is what the doctor needs of a Deployment, StatefulSet or DaemonSet.
type workload struct {
	Metadata struct {
		Namespace string `json:"namespace"`
		Name      string `json:"name"`
	} `json:"metadata"`
	Spec struct {
		Template corev1.PodTemplateSpec `json:"template"`
	} `json:"spec"`
}

// addBackend adds a Service with its namespace and Pods, and reports whether it has any.
func (s *search) addBackend(ctx context.Context, name types.NamespacedName) (hasPods bool, _ error) {
	service, err := s.client.CoreV1().Services(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || (err == nil && len(service.Spec.Selector) == 0) {
		return false, nil
	}
	if err == nil {
		err = s.addPods(ctx, service)
	}
	if err != nil {
		return false, fmt.Errorf("reading what is behind Service %s: %w", name, err)
	}
	return true, nil
}

func (s *search) addPods(ctx context.Context, service *corev1.Service) error {
	namespace, err := s.client.CoreV1().Namespaces().Get(ctx, service.Namespace, metav1.GetOptions{})
	if err != nil {
		return err
	}
	add(s, corev1.SchemeGroupVersion.WithKind("Namespace"), namespace)
	add(s, corev1.SchemeGroupVersion.WithKind("Service"), service)
	found := 0
	for kind, resource := range map[string]string{"Deployment": "deployments", "StatefulSet": "statefulsets", "DaemonSet": "daemonsets"} {
		request := s.client.AppsV1().RESTClient().Get().Namespace(service.Namespace).Resource(resource)
		if _, err := list.Each(ctx, request, list.Whole, metav1.ListOptions{}, func(w *workload) error {
			if found < maxWorkloads && labels.SelectorFromValidatedSet(service.Spec.Selector).Matches(labels.Set(w.Spec.Template.Labels)) {
				found++
				add(s, appsv1.SchemeGroupVersion.WithKind(kind), w)
			}
			return nil
		}); err != nil {
			return err
		}
	}
	if found == 0 { // whatever makes its Pods gives them these labels
		pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: service.Namespace, Name: service.Name, Labels: service.Spec.Selector}}
		add(s, corev1.SchemeGroupVersion.WithKind("Pod"), pod)
	}
	return nil
}

func (s *search) warnings(name string, own []webhookconfig.Entry) (warnings []string) {
	others := slices.DeleteFunc(doctor.IDs(), func(id string) bool { return id == rule })
	warned := map[string]bool{}
	for _, finding := range doctor.Examine(s.snapshot, doctor.Options{Ignore: others}).Findings {
		i := slices.IndexFunc(own, func(entry webhookconfig.Entry) bool { return entry.Name == finding.Webhook })
		if finding.Configuration != name || i < 0 {
			continue
		}
		if called := policy.NamedBy(webhookconfig.Path(own[i])); called != "" && !warned[called] {
			warned[called] = true
			warnings = append(warnings,
				fmt.Sprintf("policy %q can deadlock with another webhook. %s", called, finding.Evidence),
				fmt.Sprintf("policy %q, in its match: %s", called, finding.Fix))
		}
	}
	return warnings
}
