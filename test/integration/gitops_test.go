package integration

import (
	"testing"

	"graft.sh/graft/internal/rig"
)

func TestNoPodMissesAPolicyWhoseConfigMapIsPrunedBeforeItsSuccessorComes(t *testing.T) {
	in := install(t)
	replicas := in.Roll(in.UpLabelling(1), "--endpoint-settle", "1h")
	load := in.Load()
	in.DeleteConfigMap("label")
	awaitFailingStatus(in, "label: deleted, and in force for some seconds more")
	in.Roll(replicas, "--endpoint-settle", "1h")
	rig.Must(t, in.PutPolicy(t.Context(), "label-2", rig.LabelPolicy("label", in.Workloads, "yes")))
	in.AwaitStatus()
	load.ExpectPerfect()
}

func TestADeletedPolicyRefusesNothingForLackOfWhatWasDeletedWithIt(t *testing.T) {
	b := newBench(t, install(t))
	replicas := b.Up(1)
	site := b.create("apiVersion: v1, kind: ConfigMap, metadata: {name: site}, data: {region: north}")
	const rules = `lookups: [configmaps]
rules: [{name: site, set: {metadata: {labels: {region: "${lookup('configmaps', request.namespace, 'site').data.region}"}}}}]`
	b.grant(b.policy("pods", rules))
	b.enforce("pods", rules)
	b.Roll(replicas, "--endpoint-settle", "1h")
	b.DeleteConfigMap(b.name)
	awaitFailingStatus(b.Install, b.name+": deleted, and in force for some seconds more")
	b.expect(b.create(""), "metadata: {labels: {region: north}}")

	rig.Must(t, b.Objects.Delete(t.Context(), site))
	rig.Await(t, "a Pod to get in without the label", func() error {
		pod, err := b.try("")
		return rig.Expect(err == nil && pod.GetLabels()["region"] == "", "it has %v: %v", pod.GetLabels(), err)
	})
}

func TestAFirstInstallIsNotReadyWhileAPolicyIsBroken(t *testing.T) {
	in := install(t)
	rig.Must(t, in.PutPolicy(t.Context(), "label", brokenPolicy(in)))
	replica := in.Start()
	replica.AwaitUnready(`did you mean "labels"?`)
	rig.Must(t, in.PutPolicy(t.Context(), "label", rig.LabelPolicy("label", in.Workloads, "yes")))
	rig.Await(t, "readiness", replica.Ready)
	in.AwaitLabel()
}
