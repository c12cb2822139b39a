package policystore

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"unsafe"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/engine"
)

// The file in testdata is what the first release stores. Every release must open it.
func TestTheStoredFormatOpensWhole(t *testing.T) {
	var configMap corev1.ConfigMap
	text, err := os.ReadFile("testdata/state-v1.yaml")
	if err = errors.Join(err, yaml.UnmarshalStrict(text, &configMap)); err != nil {
		t.Fatal(err)
	}
	saved, err := readSaved(&configMap)
	shop := saved.policies["shop"]
	if _, loads := loaderFor(t, roomy, saved.policies).find(shop, "shop"); err != nil || !loads || shop.String() != "shop/policy.yaml" {
		t.Fatalf("got %v, %v", saved, err)
	}
	saved.deleted = map[string]deletion{"gone": {shop, "a mark"}}
	if again, err := readSaved(writeSaved(&configMap, saved)); err != nil || !again.equal(saved) {
		t.Errorf("it came back as %v, %v", again, err)
	}
	configMap.Data[versionKey] = "2"
	if _, err := readSaved(&configMap); err == nil || !strings.Contains(err.Error(), "newer release") {
		t.Errorf("a newer format gave %v", err)
	}
}

// many returns a file of policies that share an anchor. Their names start with the ConfigMap's.
func many(configMap string, count int, rule string) File {
	text := "apiVersion: graft.sh/v1\nkind: Policy\nname: " + configMap + "-0\nmatch: &match [{resources: [pods]}]\nrules: [" + rule + "]\n"
	for i := 1; i < count; i++ {
		text += fmt.Sprintf("---\napiVersion: graft.sh/v1\nkind: Policy\nname: %s-%d\nmatch: *match\nrules: [%s]\n", configMap, i, rule)
	}
	return File{configMap, "p", text}
}

const labelRule = "{name: r, set: {metadata: {labels: {a: b}}}}"

func TestAFileIsSavedOnceInAFormThatTheFirstReleaseReads(t *testing.T) {
	r, file := newTestReplica(roomy), many("a", 300, labelRule)
	stored := writeSaved(&corev1.ConfigMap{}, r.mustDecide(t, savedState{}, file).state)

	// This is how the first release reads it.
	var released map[string]struct {
		ConfigMap, Key string
		Text           []byte
	}
	reader, err := gzip.NewReader(bytes.NewReader(stored.BinaryData["policies.json.gz"]))
	if err != nil || stored.Data["version"] != "1" {
		t.Fatal(stored.Data, err)
	}
	text, err := io.ReadAll(reader)
	if err = errors.Join(err, json.Unmarshal(text, &released)); err != nil || len(released) != 300 || len(text) > 3*len(file.Text) {
		t.Fatalf("%d bytes were saved as %d, with %d policies: %v", len(file.Text), len(text), len(released), err)
	}
	for name, f := range released {
		if policies, err := engine.Load(f.Key, f.Text); err != nil || policies[0].Name != name || f.ConfigMap != "a" || f.Key != "p" {
			t.Fatalf("%s is saved as %s: %v", name, f.Text, err)
		}
	}
}

func TestAStateThatRepeatsAFileIsHeldOnceAndNotFoughtOver(t *testing.T) {
	file, released := many("a", 200, labelRule), savedState{policies: map[string]File{}}
	for i := range 200 {
		released.policies[fmt.Sprint("a-", i)] = file
	}
	saved, err := readSaved(writeSaved(&corev1.ConfigMap{}, released))
	if err != nil || unsafe.StringData(saved.policies["a-1"].Text) != unsafe.StringData(saved.policies["a-2"].Text) { //nolint:gosec // only compared
		t.Fatalf("each policy has a text of its own: %v", err)
	}
	for _, present := range []File{file, {"a", "p", "{"}} {
		if d := newTestReplica(roomy).mustDecide(t, saved, present); !d.stored || len(d.InForce) != 200 {
			t.Errorf("%d policies are in force, and stored is %t", len(d.InForce), d.stored)
		}
	}
}
