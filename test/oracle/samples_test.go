package oracle

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/cli/manifest"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
	"graft.sh/graft/internal/rig"
)

// A kind is a resource, with valid objects and the values that rules for it are drawn from.
type kind struct {
	resource.Name
	objects []*jsontree.Node
	values  []*value
	// corpus has the objects of the folder CORPUS. Nothing is drawn from them, and some may be invalid.
	corpus []*jsontree.Node
}

// A value is something to write at a path of an object, or of each item of one of its lists.
type value struct {
	// each is the path of that list, or nil.
	each, path []string
	node       *jsontree.Node

	checked, checkedRemoval sync.Once
	valid, optional         bool
}

func (v *value) String() string {
	return fmt.Sprintf("%s[*].%s: %s", strings.Join(v.each, "."), strings.Join(v.path, "."), v.node.JSON())
}

// holders returns what the value's path starts at.
func (v *value) holders(object *jsontree.Node) []*jsontree.Node {
	switch {
	case v.each == nil:
		return []*jsontree.Node{object}
	case v.each[len(v.each)-1] == pod.Regular:
		return pod.Containers(pod.Spec(object))
	default:
		return object.At(v.each...).Items()
	}
}

// writtenInto returns a copy of an object with the value in it, put there without Graft.
func (v *value) writtenInto(object *jsontree.Node) *jsontree.Node {
	object = object.Clone()
	for _, holder := range v.holders(object) {
		last := len(v.path) - 1
		holder.Ensure(v.path[:last]...).Set(v.path[last], v.node)
	}
	return object
}

// isValid reports whether the server stores the value in some object. Others are their author's mistake.
func (k *kind) isValid(t rig.T, v *value) bool {
	v.checked.Do(func() {
		// The last objects of a workload only differ in their template.
		for _, object := range k.objects[:min(len(k.objects), 14)] {
			stored, err := address{k.Name, plain, "valid"}.try(t, v.writtenInto(object))
			if holders := v.holders(stored.object); err == nil && len(holders) > 0 && holds(holders[0].At(v.path...), v.node) {
				v.valid = true
				return
			}
		}
	})
	return v.valid
}

// isOptional reports whether the server takes some object without the value's field, that had it.
func (k *kind) isOptional(t rig.T, v *value) bool {
	v.checkedRemoval.Do(func() {
		for _, object := range k.objects {
			object = object.Clone()
			for _, holder := range v.holders(object) {
				holder.At(v.path...).Remove()
			}
			if object.Edits() > 0 {
				_, err := address{k.Name, plain, "valid"}.try(t, object)
				if err == nil {
					v.optional = true
					return
				}
			}
		}
	})
	return v.optional
}

// holds reports whether got has all that want has. An item of a list may be at any position.
func holds(got, want *jsontree.Node) bool {
	if want.Kind() < jsontree.Array {
		return jsontree.Equal(got, want) || (!got.Exists() && slices.Contains([]string{"false", "0", `""`}, want.JSON()))
	}
	return !slices.ContainsFunc(want.Children(), func(kid *jsontree.Node) bool {
		if want.Kind() == jsontree.Object {
			return !holds(got.Get(kid.Key()), kid)
		}
		return !slices.ContainsFunc(got.Items(), func(item *jsontree.Node) bool { return holds(item, kid) })
	})
}

func readSamples(t rig.T, file string) (samples []*jsontree.Node) {
	for document := range strings.SplitSeq(rig.Read(t, "test/oracle/testdata/"+file), "\n---\n") {
		samples = append(samples, jsontree.Literal(string(rig.Try(yaml.YAMLToJSON([]byte(document))).Must(t))))
	}
	return samples
}

func resourceOf(object *jsontree.Node) resource.Name {
	return resource.ForKind(schema.FromAPIVersionAndKind(object.Get("apiVersion").Str(), object.Get("kind").Str()).GroupKind())
}

// loadKinds reads the samples. Pods come first.
func loadKinds(t rig.T) (kinds []*kind) {
	add := func(object *jsontree.Node) {
		name := resourceOf(object)
		if len(kinds) == 0 || kinds[len(kinds)-1].Name != name {
			kinds = append(kinds, &kind{Name: name})
		}
		object.Ensure("metadata", "labels").Set("rev", jsontree.Text("r1"))
		_, err := address{name, plain, "sample"}.try(t, object)
		rig.Must(t, rig.Expect(err == nil, "%v, in the sample %s", err, object.JSON()))
		k := kinds[len(kinds)-1]
		k.objects = append(k.objects, jsontree.Constant(object.JSON()))
	}
	specs := readSamples(t, "pods.yaml")
	for _, spec := range specs {
		object := jsontree.Literal(`{"apiVersion":"v1","kind":"Pod"}`)
		object.Set("spec", spec)
		add(object)
	}
	samples := readSamples(t, "objects.yaml")
	for i, sample := range samples {
		add(withTemplate(sample, specs[0]))
		isLast := i+1 == len(samples) || resourceOf(samples[i+1]) != resourceOf(sample)
		if k := kinds[len(kinds)-1]; isLast && pod.Spec(k.objects[0]) != nil {
			for _, spec := range specs[1:] {
				add(withTemplate(samples[slices.IndexFunc(samples, func(s *jsontree.Node) bool { return resourceOf(s) == k.Name })], spec))
			}
		}
	}
	for _, k := range kinds {
		for _, object := range k.objects {
			k.collect(shape.Of(k.Name), object, nil, nil)
		}
	}
	return kinds
}

// withTemplate gives a workload a pod template, and a selector for it.
func withTemplate(sample, spec *jsontree.Node) *jsontree.Node {
	object := sample.Clone()
	template := jsontree.Literal(`{"metadata":{"labels":{"app":"a","tier":"web"}}}`)
	spec = template.Set("spec", spec)
	holder := object.Get("spec")
	switch object.Get("kind").Str() {
	case "PodTemplate":
		holder = object
	case "CronJob":
		holder = holder.At("jobTemplate", "spec")
		fallthrough
	case "Job":
		spec.Set("restartPolicy", cmp.Or(spec.Get("restartPolicy"), jsontree.Text("Never")))
	case "Deployment", "ReplicaSet", "DaemonSet", "StatefulSet":
		holder.Set("selector", jsontree.Literal(`{"matchLabels":{"app":"a"}}`))
		fallthrough
	case "ReplicationController":
		spec.Get("restartPolicy").Remove()
		spec.Get("activeDeadlineSeconds").Remove()
	default:
		return object
	}
	holder.Set("template", template)
	return object
}

// collect gathers the values of a sample, and a few plain ones for each field beside them.
func (k *kind) collect(s *shape.Shape, sample *jsontree.Node, each, at []string) {
	for _, name := range s.FieldNames() {
		field, path, given := s.Field(name), append(slices.Clip(at), name), sample.Get(name)
		if slices.Contains([]string{"apiVersion", "kind", "status", "ephemeralContainers"}, name) && each == nil && s.Type != "RoleRef" {
			continue
		}
		if name == "metadata" {
			k.add(each, append(path, "labels"), `{"team":"red"}`)
			k.add(each, append(path[:len(path):len(path)], "annotations"), `{"corp.example/note":"x"}`)
			continue
		}
		for _, plainValue := range plainValues(field) {
			k.add(each, path, plainValue)
		}
		if given.Exists() && !slices.Contains([]string{"spec", "template", "jobTemplate"}, name) {
			k.add(each, path, given.JSON())
		}
		switch {
		case field.Kind == shape.Struct && (given.Exists() || name == "securityContext"):
			k.collect(field, given, each, path)
		case field.Kind == shape.List && field.Elem.Kind == shape.Struct && each == nil && name != pod.Init:
			for _, item := range given.Items() {
				k.collect(field.Elem, item, path, nil)
			}
		}
	}
}

func plainValues(field *shape.Shape) []string {
	switch {
	case field.Type == "LabelSelector":
		return []string{`{"matchLabels":{"tier":"web"}}`}
	case field.Kind == shape.Bool:
		return []string{"true", "false"}
	case strings.HasSuffix(strings.ToLower(field.ID), "nodeport"): // a dry run takes any number
		return nil
	case field.Kind == shape.Int, field.Kind == shape.IntOrString:
		return []string{"1", "40", "900"}
	case field.Kind == shape.String:
		return []string{`"runner"`}
	default:
		return nil
	}
}

func (k *kind) add(each, path []string, text string) {
	v := &value{each: each, path: path, node: jsontree.Constant(text)}
	if !slices.ContainsFunc(k.values, func(other *value) bool {
		return other.node.JSON() == text && slices.Equal(other.path, path) && slices.Equal(other.each, each)
	}) {
		k.values = append(k.values, v)
	}
}

// addCorpus adds the objects of the folder that CORPUS names, if it names one.
func addCorpus(t rig.T, kinds []*kind) {
	if os.Getenv("CORPUS") == "" {
		return
	}
	for _, found := range rig.Try((&manifest.Reader{Warn: func(string) {}}).Objects([]string{os.Getenv("CORPUS")})).Must(t) {
		object := jsontree.Literal(found.JSON)
		object.At("metadata", "namespace").Remove()
		object.Get("status").Remove()
		for _, k := range kinds {
			if k.Name == resourceOf(object) && object.Get("apiVersion").Str() == k.objects[0].Get("apiVersion").Str() {
				k.corpus = append(k.corpus, jsontree.Constant(object.JSON()))
			}
		}
	}
}

func pick[T any](random *rand.Rand, choices []T) T { return choices[random.IntN(len(choices))] }

// generate returns an object that is likely to be valid: a sample with up to two more values, or one of the corpus.
func (k *kind) generate(t rig.T, random *rand.Rand) *jsontree.Node {
	if len(k.corpus) > 0 && random.IntN(5) == 0 {
		return pick(random, k.corpus)
	}
	object := pick(random, k.objects)
	for range random.IntN(3) {
		if v := pick(random, k.values); k.isValid(t, v) {
			object = v.writtenInto(object)
		}
	}
	return object
}
