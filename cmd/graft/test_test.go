package main

import (
	"encoding/json"
	"encoding/xml"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"sigs.k8s.io/yaml"

	"graft.sh/graft/internal/rig"
)

func TestEveryRecipeAndReadyMadePolicyPassesItsTests(t *testing.T) {
	schema := rig.Try(jsonschema.NewCompiler().Compile(rig.Path(t, "config/test.schema.json"))).Must(t)
	cookbook := rig.Read(t, "docs/cookbook.md")
	for _, parent := range []string{"examples/cookbook", "config/policies"} {
		for _, entry := range rig.Try(os.ReadDir(rig.Path(t, parent))).Must(t) {
			folder := parent + "/" + entry.Name()
			if got := graft(t, "", "test", rig.Path(t, folder)).expect(t, exitFine, "passed"); got.stderr != "" || strings.Contains(got.stdout, "no case reached") {
				t.Errorf("%s: %s%s", folder, got.stdout, got.stderr)
			}
			text := rig.Try(yaml.YAMLToJSON([]byte(rig.Read(t, folder+"/test.yaml")))).Must(t)
			rig.Must(t, schema.Validate(rig.Try(jsonschema.UnmarshalJSON(strings.NewReader(string(text)))).Must(t)))
			if parent == "examples/cookbook" && !strings.Contains(cookbook, folder+"/") {
				t.Errorf("the cookbook does not show %s", folder)
			}
		}
	}
}

const (
	testedPolicy = `{apiVersion: graft.sh/v1, kind: Policy, name: p,
match: [{resources: [pods, deployments], operations: [CREATE, UPDATE, DELETE]}, {resources: [pods/exec]}],
rules: [
  {name: label, when: "!request.dryRun", set: {metadata: {labels: {a: "1"}}}},
  {name: small, when: "request.kind.kind == 'Deployment' && object != null", require: "object.spec.replicas < 3"},
  {name: keep, when: "request.operation in ['DELETE', 'CONNECT']", require: "'sre' in request.userInfo.groups", message: "no ${request.operation} of ${request.name}"}]}`
	testHeader = "apiVersion: graft.sh/v1\nkind: Test\npolicies: [policy.yaml]\n"
	aPod       = `{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: a, image: a}, {name: b, image: b}]}}`
	aWorkload  = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: %d}}`
	aSecret    = `{apiVersion: v1, kind: Secret, metadata: {name: web}}`
)

// runTest runs a test file of testedPolicy.
func runTest(t *testing.T, text string, flags ...string) outcome {
	folder := filepath.Dir(rig.TempFile(t, "policy.yaml", testedPolicy))
	rig.Must(t, os.WriteFile(filepath.Join(folder, "test.yaml"), []byte(text), 0o600))
	return graft(t, "", append([]string{"test", folder}, flags...)...)
}

func TestACasePassesOnlyIfItGetsWhatItWants(t *testing.T) {
	scaling := fmt.Sprintf("subresource: scale, oldObject: "+aWorkload+", object: "+aWorkload, 1, 5)
	for _, c := range []struct {
		fields string
		code   int
		text   string
	}{
		{"object: " + aPod + ", want: {outcome: allow, object: {metadata: {labels: {a: 1, b: null}}}, warnings: []}", exitFine, "no case reached these rules: p/keep, p/small"},
		{"object: " + aPod + ", want: {outcome: allow, object: {spec: {dnsPolicy: ClusterFirst}}}", exitFine, "1 passed"},
		{"oldObject: " + aPod + ", want: {outcome: deny, message: no DELETE of web}", exitFine, "1 passed"},
		{"oldObject: " + aPod + ", groups: [sre], want: {outcome: allow}", exitFine, "1 passed"},
		{"object: " + aPod + ", subresource: exec, want: {outcome: deny, message: no CONNECT of web}", exitFine, "1 passed"},
		{scaling + ", want: {outcome: deny, message: small}", exitFine, "1 passed"},
		{"object: " + aSecret + ", want: {outcome: allow, unchanged: true}", exitFine, "1 passed"},

		{"object: " + aSecret + ", want: {outcome: allow}", exitFailed, "no policy matches"},
		{"object: " + aPod + ", want: {outcome: deny}", exitFailed, "want deny, got allow"},
		{"oldObject: " + aPod + ", want: {outcome: deny, message: other}", exitFailed, `want a message with "other"`},
		{"object: " + aPod + ", want: {outcome: allow, unchanged: true}", exitFailed, `+    a: "1"`},
		{"object: " + aPod + ", want: {outcome: allow, object: {metadata: {labels: {a: b}}}}", exitFailed, "-    a: b\n    +    a: \"1\""},
		{"object: " + aPod + ", want: {outcome: allow, object: {spec: {containers: [{name: a}]}}}", exitFailed, "+    name: b"},
		{"object: " + aPod + ", want: {outcome: allow, object: {spec: {containers: [{name: b}, {name: a}]}}}", exitFailed, "the object differs"},
		{"object: " + aPod + ", want: {outcome: allow, object: {metadata: {lables: null}}}", exitFailed, `no field "lables"`},
		{"object: " + aPod + ", want: {outcome: allow, warnings: [absent]}", exitFailed, `want a warning with "absent"`},

		{"object: " + aPod + ", want: {outcome: allow, unchagned: true}", exitUsage, `test.yaml:5: unknown field "unchagned"`},
		{"object: " + strings.Replace(aPod, "image", "imagee", 1) + ", want: {outcome: allow}", exitUsage, `no field "imagee"`},
		{"object: " + aPod + ", want: {}", exitUsage, `"outcome" is missing`},
		{"object: " + aPod + ", operation: UPDATE, want: {outcome: allow}", exitUsage, "needs both"},
		{"object: " + aPod + ", oldObject: " + aSecret + ", want: {outcome: allow}", exitUsage, "another kind"},
		{"object: absent.yaml, want: {outcome: allow}", exitUsage, "absent.yaml"},
		{"want: {outcome: allow}", exitUsage, "needs an object"},
	} {
		runTest(t, testHeader+"cases:\n- {name: c, "+c.fields+"}").expect(t, c.code, c.text)
	}
}

func TestNoCaseAtAllIsNoPass(t *testing.T) {
	one := "cases: [{name: c, object: " + aPod + ", want: {outcome: allow}}]"
	runTest(t, testHeader+"cases: []").expect(t, exitUsage, "the list is empty")
	runTest(t, "").expect(t, exitUsage, "found no file of kind Test")
	runTest(t, testHeader+one, "--run", "other").expect(t, exitUsage, "no case was run")
	runTest(t, strings.Replace(testHeader, "Test", "Tset", 1)+one).expect(t, exitUsage, "expected kind Test")
	runTest(t, testHeader+"cases: [").expect(t, exitUsage, "invalid YAML")
}

func TestTheJUnitReportHasEveryCase(t *testing.T) {
	file := filepath.Join(t.TempDir(), "report.xml")
	runTest(t, testHeader+"cases: [{name: 'a <b>', object: "+aPod+", want: {outcome: deny}}, {name: c, object: "+aPod+", want: {outcome: allow}}]",
		"--junit", file).expect(t, exitFailed, "--- FAIL: a <b>", "1 of 2 failed")
	var report struct {
		Failures int `xml:"failures,attr"`
		Cases    []struct {
			Name    string `xml:"name,attr"`
			Failure string `xml:"failure"`
		} `xml:"testsuite>testcase"`
	}
	rig.Must(t, xml.Unmarshal([]byte(read(t, file)), &report))
	if report.Failures != 1 || len(report.Cases) != 2 || report.Cases[0].Name != "a <b>" || !strings.Contains(report.Cases[0].Failure, "want deny") || report.Cases[1].Failure != "" {
		t.Errorf("got %+v", report)
	}
}

func TestTheSchemaOfTestsHasTheFieldsThatAreRead(t *testing.T) {
	type object struct{ Properties map[string]json.RawMessage }
	var schema struct {
		object
		Definitions map[string]object
	}
	rig.Must(t, json.Unmarshal([]byte(rig.Read(t, "config/test.schema.json")), &schema))
	for text, definition := range map[string]object{
		"zzzzzzzz: 1": schema.object, "cases: [{zzzzzzzz: 1}]": schema.Definitions["case"], "cases: [{want: {zzzzzzzz: 1}}]": schema.Definitions["want"],
	} {
		runTest(t, testHeader+text).expect(t, exitUsage, "the fields here are "+strings.Join(slices.Sorted(maps.Keys(definition.Properties)), ", ")+"\n")
	}
}

func TestPreviewTakesOldObjectsGroupsAndReviews(t *testing.T) {
	policy := rig.TempFile(t, "policy.yaml", `{apiVersion: graft.sh/v1, kind: Policy, name: p, match: [{resources: [deployments], operations: [UPDATE]}],
exempt: [{groups: [sre]}], rules: [{name: r, require: "object.spec.replicas >= oldObject.spec.replicas", message: "${request.userInfo.username} may not"}]}`)
	old, smaller := rig.TempFile(t, "old.yaml", fmt.Sprintf(aWorkload, 5)), fmt.Sprintf(aWorkload, 1)
	graft(t, smaller, "preview", "-p", policy, "--old", old, "--as", "ann", "-").expect(t, exitFailed, "ann may not")
	graft(t, smaller, "preview", "-p", policy, "--old", old, "--as-group", "sre", "--explain", "-").expect(t, exitFine, "skipped: exempt")
	graft(t, aPod, "preview", "-p", policy, "--old", old, "-").expect(t, exitUsage, "--old has no object")
	review := fmt.Sprintf(`{apiVersion: admission.k8s.io/v1, kind: AdmissionReview, request: {uid: "1", operation: UPDATE, namespace: shop, name: web,
resource: {group: apps, resource: deployments}, userInfo: {username: bob}, object: %s, oldObject: %s}}`, smaller, fmt.Sprintf(aWorkload, 5))
	graft(t, review, "preview", "-p", policy, "-").expect(t, exitFailed, "UPDATE of deployments.apps shop/web", "bob may not")
	graft(t, "", "preview", "-p", rig.Path(t, "config/policies/mirror"), rig.Path(t, "test/bench/testdata/review-pod.json")).expect(t, exitFine, "1 changed")
}
