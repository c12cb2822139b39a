package registration

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/kube/resource"
)

func TestAnEntryChecksPrefixesUnlessItsSelectorRulesThemOut(t *testing.T) {
	settings := Settings{Exclude: resource.Exclusions{"openshift-*"}}
	for text, want := range map[string]int{
		"":                                 1,
		"tier=production":                  1,
		"kubernetes.io/metadata.name=shop": 0,
		"kubernetes.io/metadata.name=openshift-dns":            1,
		"kubernetes.io/metadata.name in (shop, web)":           0,
		"kubernetes.io/metadata.name in (shop, openshift-dns)": 1,
		"kubernetes.io/metadata.name notin (shop)":             1,
	} {
		selector, err := metav1.ParseToLabelSelector(text)
		if err != nil {
			t.Fatal(err)
		}
		if got := settings.policyEntry("e", "/", policy.Match{NamespaceSelector: *selector}).MatchConditions; len(got) != want {
			t.Errorf("%q has the conditions %v", text, got)
		}
	}
}
