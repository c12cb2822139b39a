package engine_test

import (
	"fmt"
	"strings"
	"testing"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
)

var someDigest = "sha256:" + strings.Repeat("a", 64)

func TestImagesAreKeptPinnedAndRecorded(t *testing.T) {
	const mirror, first = "images: {docker.io: m.io/hub}, ", "/spec/containers/0/image"
	with := func(image string) string {
		return fmt.Sprintf(`{metadata: {}, spec: {containers: [{name: a, image: %q}]}}`, image)
	}
	becomes := func(image string) string { return fmt.Sprintf(`[{op: replace, path: %s, value: %q}]`, first, image) }
	pins := mirror + `pins: {"redis:7": ` + someDigest + `, docker.io/library/nginx: ` + someDigest + `}`
	for name, c := range map[string]patchCase{
		"a kept name":                    {rule: mirror + "keep: [auto]", object: with("auto")},
		"in any spelling and version":    {rule: mirror + "keep: [redis]", object: with("docker.io/library/redis:7")},
		"a kept prefix":                  {rule: mirror + `keep: ["docker.io/acme/*"]`, object: with("acme/api")},
		"a name is no prefix":            {rule: mirror + "keep: [auto]", object: with("automatic"), patch: becomes("m.io/hub/library/automatic")},
		"a kept tag is that tag alone":   {rule: mirror + `keep: ["redis:6"]`, object: with("redis:7"), patch: becomes("m.io/hub/library/redis:7")},
		"a pin":                          {rule: pins, object: with("redis:7"), patch: becomes("m.io/hub/library/redis:7@" + someDigest)},
		"a pin of latest":                {rule: pins, object: with("nginx"), patch: becomes("m.io/hub/library/nginx@" + someDigest)},
		"the mirror's name gets it too":  {rule: pins, object: with("m.io/hub/library/redis:7"), patch: becomes("m.io/hub/library/redis:7@" + someDigest)},
		"the user's own digest wins":     {rule: pins, object: with("m.io/hub/library/redis:7@sha256:" + strings.Repeat("b", 64))},
		"a record says nothing of a pin": {rule: pins, object: `{metadata: {annotations: {graft.sh/original-images: '{"a":"redis:7"}'}}, spec: {containers: [{name: a, image: m.io/hub/x}]}}`},
		"a record keeps what it has of other containers": {
			rule: mirror + "record: true, each: containers",
			object: `{metadata: {annotations: {graft.sh/original-images: '{"a":"forged","b":"earlier","gone":"x"}'}},
				spec: {containers: [{name: a, image: redis}, {name: b, image: m.io/hub/b}]}}`,
			patch: `[{op: replace, path: /metadata/annotations/graft.sh~1original-images, value: '{"a":"redis","b":"earlier"}'},
				{op: replace, path: ` + first + `, value: m.io/hub/library/redis}]`,
		},
		"a record with an escape in it is dropped": {
			rule: mirror + "record: true",
			object: `{metadata: {annotations: {graft.sh/original-images: '{"b":"a\"b"}'}},
				spec: {containers: [{name: a, image: redis}, {name: b, image: m.io/hub/b}]}}`,
			patch: `[{op: replace, path: /metadata/annotations/graft.sh~1original-images, value: '{"a":"redis"}'},
				{op: replace, path: ` + first + `, value: m.io/hub/library/redis}]`,
		},
		"a name whose first part is no host is left alone": {rule: `images: {"*": m.io/other}`, object: with("a_b.c/d")},
		"a later pin keeps the record": {
			rule: pins + ", record: true", patch: becomes("m.io/hub/library/redis:7@" + someDigest),
			object: `{metadata: {annotations: {graft.sh/original-images: '{"a":"redis:7"}'}}, spec: {containers: [{name: a, image: "m.io/hub/library/redis:7"}]}}`,
		},
		"a workload's record is in its template, and replaces a malformed one": {
			resource: "deployments", rule: mirror + "record: true",
			object: `{spec: {template: {metadata: {annotations: {graft.sh/original-images: "null"}}, spec: {containers: [], volumes: [{name: v, image: {reference: a}}]}}}}`,
			patch: `[{op: replace, path: /spec/template/metadata/annotations/graft.sh~1original-images, value: '{"volumes/v":"a"}'},
				{op: replace, path: /spec/template/spec/volumes/0/image/reference, value: m.io/hub/library/a}]`,
		},
	} {
		t.Run(name, c.run)
	}
}

func TestAnImageThatAnUpdateLeavesAloneIsNotRecorded(t *testing.T) {
	p := load(t, "pods", "- {name: r, images: {docker.io: m.io/hub}, record: true}")
	pod := func(second string) string {
		return toJSON(t, "{metadata: {name: p}, spec: {containers: [{name: a, image: redis}, {name: b, image: "+second+"}]}}")
	}
	update := admit.Submission{Resource: resource.Pods, Object: pod("nginx"), OldObject: pod("httpd")}
	decision, err := mutate(t, p, review(t, update), shop)
	got := jsontree.Literal(apply(t, update.Object, decision.Patch)).At("metadata", "annotations", "graft.sh/original-images").Str()
	if err != nil || got != `{"b":"nginx"}` {
		t.Errorf("it recorded %s, %v", got, err)
	}
}

func TestMistakesInTheFieldsForAnAirGapAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"rules: [{name: r, images: {}, pins: {redis: 'sha256:abc'}}]":                                                 "is not a digest",
		"rules: [{name: r, images: {}, pins: {redis: " + someDigest + ", 'redis:latest': " + someDigest[:70] + "b}}]": "pinned to two digests",
		"rules: [{name: r, images: {}, keep: ['*']}]":                                                                 "nor a prefix",
		"rules: [{name: r, set: {}, record: true}]":                                                                   "record goes only with images",
		"copies: [pods/a]":             "expected secrets/NAME or configmaps/NAME",
		"copies: [secrets/other/pull]": "expected secrets/NAME or configmaps/NAME",
	} {
		_, err := engine.Load("p.yaml", []byte(header+"match: [{resources: [pods]}]\n"+text))
		expectText(t, fmt.Sprint(err), want)
	}
}
