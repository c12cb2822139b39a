package shape

import (
	"encoding/json"
	"reflect"
	"strings"
	"sync"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes/scheme"

	apiresource "graft.sh/graft/internal/kube/resource"
)

// Each shape is built once, when a policy first needs it.
var (
	// PodSpec describes the spec of a Pod.
	PodSpec = sync.OnceValue(func() *Shape { return builtins()[apiresource.Pods]().Field("spec") })

	// PodTemplate describes a pod template.
	PodTemplate = sync.OnceValue(func() *Shape { return build(reflect.TypeFor[corev1.PodTemplateSpec]()) })

	// Request describes the request of an AdmissionReview.
	Request = sync.OnceValue(func() *Shape { return build(reflect.TypeFor[admissionv1.AdmissionRequest]()) })

	custom = sync.OnceValue(func() *Shape {
		return &Shape{fields: map[string]*Shape{"metadata": build(reflect.TypeFor[metav1.ObjectMeta]())}}
	})

	customWithPods = sync.OnceValue(func() *Shape {
		// Such a container may have fields of its own, so it is no Struct.
		containers := &Shape{Kind: List, Keys: []string{"name"}, Elem: &Shape{Type: "Container", fields: Container().fields}}
		parts := &customParts{}
		parts.other = &Shape{custom: parts}
		parts.spec = &Shape{custom: parts, fields: map[string]*Shape{"containers": containers, "initContainers": containers}}
		return &Shape{custom: parts, fields: custom().fields}
	})

	builtins = sync.OnceValue(func() map[apiresource.Name]func() *Shape {
		shapes := map[apiresource.Name]func() *Shape{}
		for _, t := range apiresource.Builtins() {
			goType, ok := scheme.Scheme.AllKnownTypes()[schema.GroupVersionKind{Group: t.Group, Version: t.Version, Kind: t.Kind}]
			// Take only the types of k8s.io/api. Other packages may register more in this shared
			// scheme, and the type of a CRD is recursive, so building its shape would never end.
			if ok && strings.HasPrefix(goType.PkgPath(), "k8s.io/api/") {
				shapes[t.Name()] = sync.OnceValue(func() *Shape { return build(goType) })
			}
		}
		return shapes
	})
)

// Of describes the objects that admission sees for a resource. Of a custom
// resource only the metadata is known.
func Of(name apiresource.Name) *Shape {
	switch name.Subresource {
	case "status", "ephemeralcontainers", "resize", "finalize": // these carry the parent object
		name.Subresource = ""
	}
	if shape, ok := builtins()[name]; ok {
		return shape()
	}
	return customWithPods()
}

// Plain describes a custom resource with no guess at what its lists of containers hold.
func Plain() *Shape { return custom() }

// Container describes a container.
func Container() *Shape { return PodSpec().Field("containers").Elem }

func build(t reflect.Type) *Shape {
	switch {
	case t.Kind() == reflect.Pointer:
		return build(t.Elem())
	case t == reflect.TypeFor[resource.Quantity]():
		return &Shape{Kind: Quantity}
	case t == reflect.TypeFor[intstr.IntOrString]():
		return &Shape{Kind: IntOrString}
	case t.Implements(reflect.TypeFor[json.Marshaler]()): // times and embedded objects
		return &Shape{}
	case t == reflect.TypeFor[[]byte]():
		return &Shape{Kind: String, Format: Base64}
	case t.Kind() == reflect.String:
		return &Shape{Kind: String, Words: words[t.Name()]}
	case t.Kind() == reflect.Bool:
		return &Shape{Kind: Bool}
	case t.Kind() == reflect.Int32, t.Kind() == reflect.Int64:
		return &Shape{Kind: Int}
	case t.Kind() == reflect.Map:
		return &Shape{Kind: Map, Elem: build(t.Elem())}
	case t.Kind() == reflect.Slice:
		return &Shape{Kind: List, Elem: build(t.Elem()), Keys: listKeys[t.Elem().Name()]}
	case t.Kind() == reflect.Struct:
		name := strings.Replace(t.Name(), "EphemeralContainer", "Container", 1)
		s := &Shape{Kind: Struct, Type: name, Whole: wholeTypes[name], OneOf: oneOf[name], fields: map[string]*Shape{}}
		s.addFields(t)
		s.names = s.FieldNames()
		if name == "Volume" {
			s.OneOf = build(reflect.TypeFor[corev1.VolumeSource]()).FieldNames()
		}
		return s
	default:
		return &Shape{}
	}
}

func (s *Shape) addFields(t reflect.Type) {
	for goField := range t.Fields() {
		name, options, _ := strings.Cut(goField.Tag.Get("json"), ",")
		if name == "" && goField.Anonymous {
			s.addFields(goField.Type)
		}
		if name == "" || name == "-" {
			continue
		}
		field := build(goField.Type)
		id := s.Type + "." + name
		field.OmitsZero = strings.Contains(options, "omitempty") && goField.Type.Kind() != reflect.Pointer
		field.ID, field.Pointer = id, goField.Type.Kind() == reflect.Pointer
		for innerName, inner := range field.fields {
			inner.PlacedID = id + "." + innerName
		}
		field.ByValue = listsByValue[id]
		if key := goField.Tag.Get("patchMergeKey"); key != "" && field.Keys == nil {
			field.Keys = []string{key}
		}
		switch id {
		case "ObjectMeta.labels", "PodSpec.nodeSelector", "LabelSelector.matchLabels":
			field.checkKey = validation.IsQualifiedName
			field.Elem.Format = LabelValue
		case "ObjectMeta.annotations":
			field.checkKey = func(key string) []string { return validation.IsQualifiedName(strings.ToLower(key)) }
		case "ResourceRequirements.requests", "ResourceRequirements.limits":
			field.checkKey = checkResourceName
		case "Container.name", "Volume.name":
			field.Format = DNSLabel
		}
		s.fields[name] = field
	}
}
