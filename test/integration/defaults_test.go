package integration

import (
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/rig"
)

func TestTheDefaultsThatPreviewImitatesAreTheServers(t *testing.T) {
	b := newBench(t, install(t))
	const job = "template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}"
	for _, text := range []string{
		`spec: {volumes: [{name: v, secret: {secretName: s}}], containers: [{name: a, image: "a:1", ports: [{containerPort: 1}],
			resources: {limits: {cpu: 0.5}}, livenessProbe: {httpGet: {port: 1}}}]}`,
		workload("Deployment", ""), workload("StatefulSet", ""), workload("DaemonSet", ""), workload("ReplicaSet", ""),
		"apiVersion: batch/v1, kind: Job, spec: {" + job + "}",
		`apiVersion: batch/v1, kind: CronJob, spec: {schedule: "@daily", jobTemplate: {spec: {` + job + "}}}",
		"apiVersion: v1, kind: Service, spec: {ports: [{port: 1}]}",
		"apiVersion: v1, kind: Service, spec: {type: NodePort, ports: [{port: 1}]}",
		"apiVersion: v1, kind: Secret, stringData: {a: b}",
	} {
		written := b.object(text)
		imitated := rig.Try(jsontree.Parse(string(rig.Try(written.MarshalJSON()).Must(t)))).Must(t)
		apiserver.Default(resource.ForKind(written.GroupVersionKind().GroupKind()), imitated)
		b.expect(rig.Try(b.try(text, client.DryRunAll)).Must(t), imitated.JSON()[1:len(imitated.JSON())-1])
	}
}
