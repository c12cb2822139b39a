package main

import (
	"fmt"
	"strings"
	"time"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/rig"
)

// largeObjects grows each part of a Pod that a tenant writes, under rules that read and change them all.
func largeObjects(t rig.T) {
	_, ready := readyMade(t)
	rules := strings.Join(ready[:5], "") + ready[6] + strings.Join(strings.SplitAfter(testdata(t, "ten-rules.yaml"), "\n")[1:], "") + `
- {name: words, each: containers, append: {env: [{name: OPTIONS, value: "-x $(V0)"}], args: [-x]}}
- {name: drop, each: spec.volumes, when: "has(item.hostPath)", remove: [.]}
- {name: prefixes, remove: ["metadata.annotations.drop*"]}
- {name: loops, require: "object.spec.containers.all(c, c.?args.orValue([]).all(a, a != '' && size(c.args) > 0))"}
- {name: each, each: spec.tolerations, require: "item.key == 'pool'", message: "${item.key}"}
`
	text := policyFor("p", "kubernetes.io/metadata.name", "n", rules)
	chain := admit.Chain{Set: admit.NewSet(rig.Try(engine.Load("p", []byte(text))).Must(t)...), Cluster: engine.NoCluster{}}
	for _, part := range []struct{ what, metadata, spec, container, item string }{
		{what: "containers", spec: `"initContainers":[%s],`, item: `{"name":"c%d","image":"i"}`},
		{what: "variables", container: `"env":[%s],`, item: `{"name":"V%d","value":"$(V%[1]d0)"}`},
		{what: "repeats of a variable", container: `"env":[%s],`, item: `{"name":"OPTIONS","value":"%d"}`},
		{what: "references in a variable", container: `"env":[{"name":"OPTIONS","value":"%s"}],`, item: `$($(%d`},
		{what: "envFrom", container: `"envFrom":[%s],`, item: `{"configMapRef":{"name":"c%d"}}`},
		{what: "args", container: `"args":[%s],`, item: `"a%d"`},
		{what: "mounts", container: `"volumeMounts":[%s],`, item: `{"name":"v%d","mountPath":"/%[1]d"}`},
		{what: "ports", container: `"ports":[%s],`, item: `{"containerPort":%d}`},
		{what: "volumes", spec: `"volumes":[%s],`, item: `{"name":"v%d","hostPath":{"path":"/"}}`},
		{what: "tolerations", spec: `"tolerations":[%s],`, item: `{"key":"k%d"}`},
		{what: "pull secrets", spec: `"imagePullSecrets":[%s],`, item: `{"name":"s%d"}`},
		{what: "labels", metadata: `"labels":{%s}`, item: `"l%d":"x"`},
		{what: "annotations", metadata: `"annotations":{%s}`, item: `"drop%d":"x"`},
	} {
		job := func(count int) func() {
			container := `{` + part.container + `"name":"app","image":"i"}`
			layout := `{"metadata":{` + part.metadata + `},"spec":{` + part.spec + `"containers":[` + container + `]}}`
			pod := fmt.Sprintf(layout, repeat(count, part.item))
			return func() {
				rig.Must(t, chain.Admit(t.Context(), admit.Submission{Resource: resource.Pods, Namespace: "n", Object: pod}).Fault)
			}
		}
		logGrowth(t, "300 to 3,000 "+part.what, fastest(job(300), job(3000)))
	}
}

func logGrowth(t rig.T, what string, times []time.Duration) {
	t.Logf("%-40s %6.0f µs to %6.0f µs: %.1f times",
		what, times[0].Seconds()*1e6, times[1].Seconds()*1e6, float64(times[1])/float64(times[0]))
}
