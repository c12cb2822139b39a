package main

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"graft.sh/graft/internal/rig"
)

func policyFor(name, label, value string, rules ...string) string {
	const policy = "apiVersion: graft.sh/v1\nkind: Policy\nname: %s\n" +
		"match: [{resources: [pods], namespaceSelector: {matchLabels: {%s: %s}}}]\nrules:\n%s"
	return fmt.Sprintf(policy, name, label, value, strings.Join(rules, ""))
}

// manyPolicies compares sets of policies with one policy of the same rules.
func manyPolicies(t rig.T, cluster *rig.Cluster, review string) {
	ten := slices.Collect(strings.Lines(testdata(t, "ten-rules.yaml")))[1:]
	hundred := slices.Clone(ten)
	for i := len(ten); i < 100; i++ {
		hundred = append(hundred, fmt.Sprintf("- {name: r%d, set: {metadata: {labels: {l%[1]d: x}}}}\n", i))
	}
	didAllTen := func(pod string) error {
		return cmp.Or(didTheJob(pod),
			rig.ExpectText(pod, "mirror-pull", "allowPrivilegeEscalation", "registry.lan:5000/example/log-shipper"))
	}
	didAll := func(pod string) error { return cmp.Or(didAllTen(pod), rig.ExpectText(pod, `"l10":"x"`, `"l99":"x"`)) }

	ways := []*way{{name: "no webhook", namespace: "plain", against: "one-of-10"}}
	// Each way has an installation of its own, which excludes the others, so that it pays for no other's entries.
	serveOnly := func(namespace string, policies ...string) *rig.Install {
		all := sets.New("plain", "one-of-10", "many-10", "one-of-100", "many-100", "ready-one", "ready-made")
		return serve(t, cluster, policies, "--exclude-namespaces", strings.Join(sets.List(all.Delete(namespace)), ","))
	}
	for _, set := range []struct {
		rules []string
		check func(string) error
	}{{ten, didAllTen}, {hundred, didAll}} {
		count := len(set.rules)
		one, many := fmt.Sprint("one-of-", count), fmt.Sprint("many-", count)
		// Ten different labels select the namespace.
		apart, selected := []string{}, map[string]string{}
		for i, rule := range set.rules {
			label := fmt.Sprint("selector-", i%10)
			apart, selected[label] = append(apart, policyFor(fmt.Sprintf("p%02d", i), label, many, rule)), many
		}
		defer stop(serveOnly(one, policyFor(one, "way", one, set.rules...)))
		defer stop(serveOnly(many, apart...))
		ways = append(ways,
			&way{name: fmt.Sprintf("one policy of %d rules", count), namespace: one, check: set.check, against: "plain"},
			&way{name: fmt.Sprintf("%d policies, ten selectors", count), namespace: many, labels: selected, check: set.check, against: one})
	}

	apart, together := readyMade(t)
	defer stop(serveOnly("ready-one", policyFor("all", "way", "ready-one", together...)))
	defer stop(serveOnly("ready-made", apart...))
	for _, w := range []*way{
		{name: "the ready-made rules, as one policy", namespace: "ready-one", against: "plain"},
		{name: "eight ready-made policies", namespace: "ready-made", against: "ready-one"},
	} {
		w.labels = map[string]string{
			"tier": "production", "tenant": "acme", "company-network": "true", "way": w.namespace,
		}
		w.check = func(pod string) error {
			return rig.ExpectText(pod, "TENANT_ID", "company-ca", "mirror-pull", "seccompProfile", "registry.example:5000/other/")
		}
		cluster.EnsureNamespace(t, w.namespace, w.labels)
		ways = append(ways, w)
	}
	compare(t, cluster, review, ways)
}

// readyMade returns the policies that need nothing else installed, and their rules in the order that suits one policy best.
func readyMade(t rig.T) (policies, rules []string) {
	for _, name := range []string{
		"tracing", "company-network", "default-requests", "lineage", "restricted", "tenant-id", "mirror", "baseline",
	} {
		text := regexp.MustCompile(`(?m)^copies:.*`).ReplaceAllString(rig.Read(t, "config/policies/"+name+"/policy.yaml"), "")
		text = strings.Replace(text, "pod-security.kubernetes.io/enforce: restricted", "tier: production", 1) // the Pod need not meet it
		_, own, _ := strings.Cut(text, "\nrules:")
		policies, rules = append(policies, text), append(rules, strings.ReplaceAll(own, "\n- name: ", "\n- name: "+name+"-"))
	}
	return policies, rules
}
