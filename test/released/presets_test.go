package released

import (
	"flag"
	"os"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/rig"
)

var update = flag.Bool("update", false, "write the chart's copy of the ready-made policies anew")

// A chart can read no file outside its folder.
func TestTheChartHasTheReadyMadePoliciesAndTheirRoles(t *testing.T) {
	type preset struct {
		Policy string `json:"policy"`
		Rules  []any  `json:"rules,omitempty"`
	}
	presets := map[string]preset{}
	for _, folder := range rig.Try(os.ReadDir(rig.Path(t, "config/policies"))).Must(t) {
		_, text, _ := strings.Cut(rig.Read(t, "config/policies/"+folder.Name()+"/policy.yaml"), "\napiVersion:")
		p := preset{Policy: "apiVersion:" + text}
		for _, object := range rig.Parse(t, rig.Kustomize(t, "config/policies/"+folder.Name())) {
			rules, _, _ := unstructured.NestedSlice(object.Object, "rules")
			p.Rules = append(p.Rules, rules...)
		}
		presets[folder.Name()] = p
		rig.Must(t, rig.ExpectText(rig.Read(t, "config/chart/values.schema.json"), `"`+folder.Name()+`": {`))
	}
	want := "# Generated from config/policies by make docs. Do not edit.\n" + string(rig.Try(yaml.Marshal(presets)).Must(t))
	if *update {
		rig.Must(t, os.WriteFile(rig.Path(t, "config/chart/presets.yaml"), []byte(want), 0o600))
	}
	if rig.Read(t, "config/chart/presets.yaml") != want {
		t.Error("config/chart/presets.yaml is out of date; run make docs")
	}
}

func TestAnOverlayGivesThePoliciesASitesValuesAndChangesNothingElse(t *testing.T) {
	site := strings.NewReplacer("registry.example:5000", "mirror.corp.example", ":3128", ":8080",
		"fc00::/7", "fc00::/7,.corp.example")
	found := 0
	for _, object := range rig.Parse(t, rig.Kustomize(t, "examples/air-gap")) {
		if got, isPolicy, _ := unstructured.NestedString(object.Object, "data", "policy.yaml"); isPolicy {
			if found++; got != site.Replace(rig.Read(t, "config/policies/"+object.GetName()+"/policy.yaml")) {
				t.Errorf("the overlay gives:\n%s", got)
			}
		}
	}
	if found != 2 {
		t.Errorf("the overlay has %d policies", found)
	}
}
