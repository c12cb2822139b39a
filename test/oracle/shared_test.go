package oracle

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/rig"
)

func TestPoliciesThatBuildOnEachOtherDoTheSameSharingAnEntry(t *testing.T) {
	samples := samplePods(t)
	noToken := samples[1].Clone()
	noToken.Get("spec").Set("automountServiceAccountToken", jsontree.Literal("false"))
	var all []*twins
	for text := range strings.SplitSeq(rig.Read(t, "test/oracle/testdata/shared.yaml"), "\n---\n") {
		w := newTwins()
		match, rules, _ := strings.Cut(text, "\nrules:\n")
		for rule := range strings.Lines(rules) {
			w.add(t, "apiVersion: graft.sh/v1\nkind: Policy\n"+match+"\nrules:\n"+rule)
		}
		w.created, w.lived = slices.Concat(samples[:4], []*jsontree.Node{jsontree.Constant(noToken.JSON())}), samples[:1]
		all = append(all, w)
	}
	sum := compare(t, all)
	t.Logf("%d sets of policies: %+v", len(all), sum)
	if sum.changed < 2*len(all) || sum.refused == 0 {
		t.Error("too few requests were changed or refused")
	}
}

func TestDrawnPoliciesDoTheSameSharingAnEntry(t *testing.T) {
	kinds := loadKinds(t)
	addCorpus(t, kinds)
	var all []*twins
	for n := range uint64(*twinCases / 2) { //nolint:gosec // it is positive
		random := rand.New(rand.NewPCG(*seed+n, 0))
		c, w := draw(t, kinds, random), newTwins()
		for _, rule := range c.drawRules(random, 3) {
			w.add(t, fmt.Sprintf(drawnPolicy, c.kind, "", rule, ""))
		}
		if w.created = []*jsontree.Node{c.written}; c.kind.Resource != "services" {
			w.lived = w.created
		}
		all = append(all, w)
	}
	sum := compareInBatches(t, all)
	t.Logf("%d sets of three policies: %+v", len(all), sum)
	if sum.changed < len(all)/2 {
		t.Error("too few cases had an effect")
	}
}
