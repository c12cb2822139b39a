package released

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/rig"
)

// queries returns every query at any depth of a dashboard or of some rules.
func queries(value *jsontree.Node) (found []string) {
	for _, kid := range value.Children() {
		if kid.Key() == "expr" || (kid.Key() == "query" && strings.Contains(kid.Str(), "(")) {
			found = append(found, kid.Str())
		}
		found = append(found, queries(kid)...)
	}
	return found
}

// The list of metrics is held to a running replica, in test/integration.
func TestTheDashboardAndTheAlertsAskOnlyForMetricsThatExist(t *testing.T) {
	known := map[string][]string{}
	for line := range strings.Lines(rig.Read(t, "test/released/metrics.txt")) {
		words := regexp.MustCompile(`\w+`).FindAllString(regexp.MustCompile(`"[^"]*"`).ReplaceAllString(line, ""), -1)
		known[words[0]] = append(words[1:], "namespace", "pod", "job") // Prometheus adds these
	}
	dashboard := rig.Read(t, "config/components/monitoring/dashboard.json")
	if dashboard != rig.Read(t, "config/chart/dashboard.json") {
		t.Error("the chart's copy of the dashboard differs")
	}
	all := queries(rig.Try(jsontree.Parse(dashboard)).Must(t))
	for document := range strings.SplitSeq(rig.Read(t, "config/components/monitoring/monitoring.yaml"), "\n---\n") {
		all = append(all, queries(jsontree.Literal(string(rig.Try(yaml.YAMLToJSON([]byte(document))).Must(t))))...)
	}
	if len(all) < 20 {
		t.Errorf("found only %d queries", len(all))
	}
	for _, query := range all {
		var used []string
		for _, match := range regexp.MustCompile(`(\w+)(?:=|!=|=~|!~)"|by \(([^)]*)\)`).FindAllStringSubmatch(query, -1) {
			used = append(used, strings.Split(match[1]+match[2], ", ")...)
		}
		metrics := regexp.MustCompile(`graft_\w+`).FindAllString(query, -1)
		for _, metric := range metrics {
			if known[metric] == nil || slices.ContainsFunc(used, func(label string) bool { return !slices.Contains(known[metric], label) }) {
				t.Errorf("%s has the labels %v, in: %s", metric, known[metric], query)
			}
		}
		if metrics == nil && query != "vector(1)" {
			t.Errorf("there is no metric of Graft's in: %s", query)
		}
	}
}

func TestMonitoringFollowsGraftToAnotherNamespace(t *testing.T) {
	moved := rig.Kustomize(t, "test/released/testdata/moved")
	if strings.Contains(moved, "graft-system") || !strings.Contains(moved, "        namespace: elsewhere\n      record: graft:installed") {
		t.Errorf("the overlay gives:\n%s", moved)
	}
	// The overlay also relabels each object, as Argo CD does.
	var service, selector map[string]string
	for _, object := range rig.Parse(t, moved) {
		switch object.GetKind() {
		case "Service":
			service = object.GetLabels()
		case "ServiceMonitor":
			selector, _, _ = unstructured.NestedStringMap(object.Object, "spec", "selector", "matchLabels")
		}
	}
	if len(selector) == 0 || service["app.kubernetes.io/instance"] != "argo" || !labels.SelectorFromSet(selector).Matches(labels.Set(service)) {
		t.Errorf("%v does not select %v", selector, service)
	}
}

func TestFluxLeavesTheExpressionsOfReadyMadePoliciesAlone(t *testing.T) {
	for _, folder := range rig.Try(os.ReadDir(rig.Path(t, "config/policies"))).Must(t) {
		for _, object := range rig.Parse(t, rig.Kustomize(t, "config/policies/"+folder.Name())) {
			if object.GetKind() == "ConfigMap" && object.GetAnnotations()["kustomize.toolkit.fluxcd.io/substitute"] != "disabled" {
				t.Errorf("Flux would substitute in %s", folder.Name())
			}
		}
	}
}
