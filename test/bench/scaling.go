package main

import (
	"fmt"
	"strings"
	"time"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/rig"
)

// repeat joins count copies of a format, each with its number.
func repeat(count int, format string) string {
	parts := make([]string, count)
	for i := range parts {
		parts[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(parts, ",")
}

// fastest returns the least mean time of a few interleaved rounds of each job.
func fastest(jobs ...func()) []time.Duration {
	best := make([]time.Duration, len(jobs))
	for round := range 3 {
		for i, job := range jobs {
			start, runs := time.Now(), 0
			for ; time.Since(start) < 100*time.Millisecond; runs++ {
				job()
			}
			if mean := time.Since(start) / time.Duration(runs); round == 0 || mean < best[i] {
				best[i] = mean
			}
		}
	}
	return best
}

// engineJob returns a job that takes a review to its answer, with no HTTP.
func engineJob(t rig.T, resource, rules, object string) func() {
	const text = "{apiVersion: graft.sh/v1, kind: Policy, name: p, match: [{resources: [%s]}], rules: [%s]}"
	policies := rig.Try(engine.Load("p", fmt.Appendf(nil, text, resource, rules))).Must(t)
	chain := admit.Chain{Set: admit.NewSet(policies...), Cluster: engine.NoCluster{}}
	review := strings.Replace(rig.Review("shop", object), `"pods"`, `"`+resource+`"`, 1)
	return func() {
		request := rig.Try(engine.ParseReview(review)).Must(t)
		result := chain.Mutate(t.Context(), request)
		if answer := result.Answer(admit.Mutating, request); answer.Patch == nil || answer.AppendReview(nil) == nil {
			t.Fatalf("there was no patch")
		}
	}
}

func scaling(t rig.T) {
	job := func(containers, has, adds, rules int) func() {
		return engineJob(t, "pods",
			"{name: env, each: containers, default: {env: ["+repeat(adds, "{name: NEW%d, value: x}")+
				"], resources: {requests: {cpu: 1}}}},"+
				repeat(rules, "{name: r%d, set: {metadata: {labels: {l%[1]d: x}}}}"),
			`{"metadata":{},"spec":{"containers":[`+
				repeat(containers, `{"name":"c%d","image":"i","env":[`+repeat(has, `{"name":"OLD%d","value":"x"}`)+`]}`)+`]}}`)
	}
	for _, growth := range []struct {
		what         string
		small, large func()
	}{
		{"10 to 100 containers", job(10, 5, 1, 1), job(100, 5, 1, 1)},
		{"20 to 200 variables in the Pod", job(2, 20, 1, 1), job(2, 200, 1, 1)},
		{"20 to 200 variables in the rule", job(2, 5, 20, 1), job(2, 5, 200, 1)},
		{"20 to 200 variables in both", job(2, 20, 20, 1), job(2, 200, 200, 1)},
		{"20 to 200 rules", job(2, 5, 1, 20), job(2, 5, 1, 200)},
	} {
		logGrowth(t, growth.what, fastest(growth.small, growth.large))
	}
	largeObjects(t)
	file := strings.Repeat(`a line of some configuration file, with = \"quotes\" in it, ok\n`, 1024)
	large := `{"metadata":{},"data":{` + repeat(16, `"file%d":"`+file+`"`) + `}}`
	times := fastest(engineJob(t, "configmaps", "{name: r, set: {metadata: {labels: {a: b}}}}", large),
		func() { rig.Try(jsontree.Parse(large)).Must(t) })
	t.Logf("%-34s %6.0f µs, which is %.2f scans of it", "a label on a 1 MiB ConfigMap",
		times[0].Seconds()*1e6, float64(times[0])/float64(times[1]))
}
