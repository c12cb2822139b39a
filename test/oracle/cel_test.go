package oracle

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/rig"
)

// expressions has some of each library that Kubernetes documents, on the object below. The list
// functions of 1.34 are missing: a 1.34 server takes them only in policies that are stored already.
var expressions = []string{
	`object.spec.containers.all(i, c, c.image != '' && i >= 0)`,
	`object.spec.containers.exists(i, c, i == 1 && c.name == 'second')`,
	`object.spec.containers.existsOne(i, c, has(c.args))`,
	`object.metadata.labels.all(k, v, k != v)`,
	`object.spec.containers.transformList(i, c, c.name + string(i)).join(',')`,
	`object.spec.containers.transformMap(i, c, c.name)[1]`,
	`object.metadata.labels.transformMapEntry(k, v, {v: k})['web']`,
	`object.spec.containers.filter(c, has(c.ports)).map(c, c.ports[0].containerPort).sum()`,
	`object.spec.containers[0].args.isSorted()`,
	`object.spec.containers[0].args.min() + object.spec.containers[0].args.max()`,
	`object.spec.containers[0].args.indexOf('b') * 10 + object.spec.containers[0].args.lastIndexOf('b')`,
	`object.spec.securityContext.supplementalGroups.sum()`,
	`(object.spec.containers + object.spec.containers).size()`,
	`object.spec.containers.indexOf(object.spec.containers[1])`,
	`object.spec.containers[1] in object.spec.containers`,
	`object.spec.containers[0] == object.spec.containers[1]`,
	`object.metadata.labels == {'app': 'a', 'tier': 'web'}`,
	`{'app': 'a', 'tier': 'web'} == object.metadata.labels`,
	`object.spec.containers[0].args == ['b', 'a', 'b']`,
	`sets.contains(object.spec.containers[0].args, ['a']) && sets.intersects(['b'], object.spec.containers[0].args)`,
	`sets.equivalent(object.spec.containers[0].args, ['a', 'b'])`,
	`object.spec.containers[0].image.find('[0-9]+') + object.spec.containers[0].image.findAll('[a-z]+').join('-')`,
	`object.spec.containers[0].image.split(':')[0].upperAscii().replace('/', '_').substring(1).charAt(2)`,
	`object.metadata.name.matches('^c') && object.metadata.name.indexOf('l') == 2`,
	`strings.quote(object.metadata.annotations.url).trim().lowerAscii()`,
	`'%s has %d'.format([object.metadata.name, object.spec.containers.size()])`,
	`'%s'.format([object.spec.containers[0].args])`,
	`'%s'.format([object.metadata.labels])`,
	`url(object.metadata.annotations.url).getHost() + url(object.metadata.annotations.url).getQuery()['k'][0]`,
	`isURL(object.metadata.name)`,
	`ip(object.metadata.annotations.ip).family() == 4 && cidr('192.0.2.0/24').containsIP(object.metadata.annotations.ip)`,
	`string(cidr(object.metadata.annotations.ip + '/24').masked())`,
	`quantity(object.spec.containers[0].resources.limits.memory).add(quantity('128Mi')).asInteger()`,
	`quantity(object.spec.containers[0].resources.limits.cpu).isLessThan(quantity('1')) && isQuantity('1x') == false`,
	`quantity(object.spec.containers[0].resources.limits.cpu).asApproximateFloat()`,
	`semver(object.metadata.annotations.version).isGreaterThan(semver('1.2.0')) && semver('v1.2', true).minor() == 2`,
	`format.dns1123Label().validate(object.metadata.annotations.url).hasValue()`,
	`format.named('uuid').value().validate(object.metadata.name).value().size()`,
	`object.?spec.?hostname.orValue('none') + object.metadata.labels[?'app'].orValue('')`,
	`object.spec.containers[?5].hasValue() || object.spec.containers[0].?args.optMap(a, a.size()).orValue(0) == 3`,
	`optional.ofNonZeroValue(object.spec.securityContext).hasValue() && !optional.ofNonZeroValue(object.spec.containers[1].resources).hasValue()`,
	`object.spec.containers.first().value().name + object.spec.containers.last().value().name`,
	`timestamp(object.metadata.annotations.when).getHours('Europe/Paris') + duration('90m').getMinutes()`,
	`type(object.spec) == map && type(object.spec.containers) == list && type(object.spec.terminationGracePeriodSeconds) == int`,
	`object.spec.terminationGracePeriodSeconds > 1.5 && size(object.metadata.labels) == 2 && 'app' in object.metadata.labels`,
	`oldObject == null && request.operation == 'CREATE' && request.namespace == namespaceObject.metadata.name`,
	`request.kind.kind + request.resource.resource + request.name + string(request.dryRun)`,
	// These fail in both.
	`object.spec.nope`,
	`object.spec.containers[9].name`,
	`object.metadata.name + 1`,
}

const celSubject = `{"apiVersion":"v1","kind":"Pod","metadata":{"labels":{"app":"a","tier":"web"},
	"annotations":{"url":"https://a.example:8/p?k=v","ip":"192.0.2.7","version":"1.10.0","when":"2030-01-01T10:00:00Z"}},
	"spec":{"securityContext":{"supplementalGroups":[7,2]},"containers":[
		{"name":"app","image":"acme/zebra:12","args":["b","a","b"],"ports":[{"containerPort":80}],
			"resources":{"limits":{"cpu":"500m","memory":"1Gi"}}},
		{"name":"second","image":"acme/ant:1"}]}}`

func TestAnExpressionGivesWhatItDoesInAValidatingAdmissionPolicy(t *testing.T) {
	h := newHook(t)
	// Each expression becomes a validation that fails and says the value, as a warning.
	var validations []string
	for i, expression := range expressions {
		message := jsontree.Text(fmt.Sprintf("'<%d ' + string(%s) + '>'", i, expression))
		validations = append(validations, fmt.Sprintf(`{expression: "false", messageExpression: %s, message: "<%d failed>"}`, message.JSON(), i))
	}
	// The API server drops warnings past 4 KB, so each request asks for one chunk.
	results := map[string]string{}
	for i, chunk := range slices.Collect(slices.Chunk(validations, 10)) {
		cluster.MustApply(t, fmt.Sprintf(`
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: %[1]s-%[2]d}, spec: {validations: [%[3]s],
 matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], resourceNames: [cel]}]},
 matchConditions: [{name: chunk, expression: "object.spec.subdomain == 'chunk%[2]d'"}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: %[1]s-%[2]d},
 spec: {policyName: %[1]s-%[2]d, validationActions: [Warn]}}`, h.namespace, i, strings.Join(chunk, ",")))
		subject := jsontree.Literal(celSubject)
		subject.Get("spec").Set("subdomain", jsontree.Text(fmt.Sprint("chunk", i)))
		rig.Await(t, "the results", func() error {
			answer, err := address{resource.Pods, h.namespace, "cel"}.try(t, subject)
			for _, found := range regexp.MustCompile(`(?m)<(\d+) (.*)>$`).FindAllStringSubmatch(strings.Join(answer.warnings, "\n"), -1) {
				results[found[1]] = found[2]
			}
			return rig.Expect(len(answer.warnings) == len(chunk), "there are %q: %v", answer.warnings, err)
		})
	}
	review := apiserver.Request{Resource: resource.Pods, Operation: apiserver.Create, Namespace: h.namespace, Object: *h.seen.Load(), DryRun: true}
	for i, expression := range expressions {
		policy := fmt.Sprintf(`{apiVersion: graft.sh/v1, kind: Policy, name: p, match: [{resources: [pods]}],
			rules: [{name: r, set: {metadata: {annotations: {result: %s}}}}]}`, jsontree.Text("${string("+expression+")}").JSON())
		request, got := rig.Try(engine.ParseReview(review.Review())).Must(t), "failed"
		err := chainOf(rig.Try(engine.Load("p.yaml", []byte(policy))).Must(t)[0]).Mutate(t.Context(), request).Fault
		if err == nil {
			got = request.Object.At("metadata", "annotations", "result").Str()
		}
		if want := results[strconv.Itoa(i)]; got != want || (want == "failed") != (i >= len(expressions)-3) {
			t.Errorf("%s\ngives %s (%v), and in the API server %s", expression, got, err, want)
		}
	}
}
