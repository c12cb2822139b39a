package images

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/image"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

// installers stand for manifests that are kept elsewhere.
var installers = []schema.GroupKind{
	{Group: "helm.toolkit.fluxcd.io", Kind: "HelmRelease"}, {Group: "kustomize.toolkit.fluxcd.io", Kind: "Kustomization"},
	{Group: "argoproj.io", Kind: "Application"}, {Group: "argoproj.io", Kind: "ApplicationSet"},
	{Group: "helm.cattle.io", Kind: "HelmChart"}, {Group: "operators.coreos.com", Kind: "Subscription"},
}

const askTheCluster = "list the images of a cluster that runs it"

// followLoose lists the images that an object names outside any container's image, for an operator to make Pods of.
func (t *trail) followLoose(ctx context.Context, of resource.Name, object *jsontree.Node) {
	if slices.Contains(installers, resource.KindOf(object).GroupKind()) {
		t.Gaps = append(t.Gaps, t.usedBy+": what it installs is kept elsewhere; give that rendered, or "+askTheCluster)
		return
	}
	var names []string
	specs := podSpecs(object)
	if _, builtin := of.Builtin(); !builtin {
		names = t.looseIn(object, specs)
	} else if of == resource.ConfigMaps {
		for _, setting := range object.Get("data").Children() {
			names = append(names, imagesIn(setting.Key(), setting.Str())...)
		}
	}
	for _, spec := range specs {
		for _, container := range pod.Containers(spec) {
			names = append(names, handedTo(container)...)
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		created := jsontree.Literal(fmt.Sprintf(`{"apiVersion":"v1","kind":"Pod","metadata":{"generateName":"pod-","namespace":%s},`+
			`"spec":{"containers":[{"name":"main","image":%s}]}}`, jsontree.Text(t.namespace).JSON(), jsontree.Text(name).JSON()))
		apiserver.Default(resource.Pods, created)
		t.follow(ctx, admit.Submission{Resource: resource.Pods, Namespace: t.namespace, Object: created.JSON()})
	}
}

// looseIn returns the values of a custom resource's fields that are named for an image.
func (t *trail) looseIn(value *jsontree.Node, specs []*jsontree.Node) (names []string) {
	for _, kid := range value.Children() {
		key := kid.Key()
		isListed := key == "" && kid.Kind() == jsontree.String && strings.HasSuffix(strings.ToLower(value.Key()), "images")
		isImage := isListed || isNamedForAnImage(key)
		switch {
		case key == "status" || key == "metadata":
		case slices.Contains(specs, value) && slices.Contains([]string{pod.Init, pod.Regular, pod.Ephemeral, "volumes"}, key):
		case isImage && isInParts(kid):
			t.Gaps = append(t.Gaps, fmt.Sprintf("%s: its field %s gives an image in parts; %s", t.usedBy, key, askTheCluster))
		case kid.Kind() == jsontree.String && kid.Str() != "" && (isImage || isSpelledOut(kid.Str())):
			names = append(names, kid.Str())
		default:
			names = append(names, t.looseIn(kid, specs)...)
		}
	}
	return names
}

// isInParts reports whether a field gives an image only together with those in it, or beside it.
func isInParts(field *jsontree.Node) bool {
	if field.Kind() == jsontree.Object {
		return !slices.ContainsFunc(field.Children(), holdsImage)
	}
	name, isName := image.Parse(field.Str())
	isBeside := func(key string) bool { return field.Parent().Get(key).Exists() }
	return isName && name.Version() == "" && slices.ContainsFunc([]string{"registry", "repository", "tag", "version"}, isBeside)
}

// handedTo returns the images in a container's variables and arguments.
func handedTo(container *jsontree.Node) (names []string) {
	for _, variable := range container.Get("env").Items() {
		names = append(names, imagesIn(variable.Get("name").Str(), variable.Get("value").Str())...)
	}
	var option string
	for _, argument := range slices.Concat(container.Get("command").Items(), container.Get("args").Items()) {
		if before, value, isJoined := strings.Cut(argument.Str(), "="); isJoined && strings.HasPrefix(before, "-") {
			names = append(names, imagesIn(before, value)...)
		} else {
			names = append(names, imagesIn(option, argument.Str())...)
		}
		if option = argument.Str(); !strings.HasPrefix(option, "-") || strings.Contains(option, "=") {
			option = ""
		}
	}
	return names
}

// imagesIn returns those that a setting spells out or, if it is named for an image, gives in short.
func imagesIn(setting, value string) []string {
	if _, isName := image.Parse(value); isName && isNamedForAnImage(setting) && strings.ContainsAny(value, ":/") {
		return []string{value}
	}
	words := strings.FieldsFunc(value, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`,="'`, r) })
	return slices.DeleteFunc(words, func(word string) bool { return !isSpelledOut(word) })
}

func isNamedForAnImage(name string) bool {
	name = strings.ToLower(name)
	return strings.HasSuffix(name, "image") || name == "imagename" || strings.HasPrefix(name, "related_image")
}

// isSpelledOut reports whether text is an image's name with a registry and a version, which little else looks like.
func isSpelledOut(text string) bool {
	name, isName := image.Parse(text)
	return isName && name.Version() != "" && strings.Contains(name.Registry, ".") && strings.HasPrefix(text, name.Registry+"/")
}

func holdsImage(value *jsontree.Node) bool { return isSpelledOut(value.Str()) }
