package integration

import (
	"regexp"
	"strings"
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
		stored := rig.Try(b.try(text, client.DryRunAll)).Must(t)
		b.expect(stored, imitated.JSON()[1:len(imitated.JSON())-1])

		tree := withoutToken(rig.Try(jsontree.Parse(string(rig.Try(stored.MarshalJSON()).Must(t)))).Must(t))
		for _, path := range missing(written.GetKind(), tree, imitated) {
			if !notImitated.MatchString(path) {
				t.Errorf("the server adds %s, and preview does not", path)
			}
		}
	}
}

// notImitated matches what the server adds and preview knowingly does not.
var notImitated = regexp.MustCompile(`^(` + strings.Join([]string{
	// These come after the mutating webhooks.
	`\w+\.status`,
	`\w+\.metadata\.(name|uid|creationTimestamp|generation|managedFields)`,
	`DaemonSet\.metadata\.annotations`,
	`Job\.(metadata\.labels|spec\.selector|spec\.template\.metadata)`,
	`Service\.spec\.(clusterIPs?|ipFamilies|ipFamilyPolicy|ports\[\]\.nodePort)`,
	// These depend on the cluster.
	`Pod\.spec\.(priority|preemptionPolicy|tolerations)`,
	// These say nothing that their absence does not.
	`Pod\.spec\.serviceAccount`,
	`StatefulSet\.spec\.serviceName`,
}, "|") + `)$`)

// missing returns the paths at which whole has a value and part has none.
func missing(path string, whole, part *jsontree.Node) (paths []string) {
	for i, kid := range whole.Children() {
		switch {
		case whole.Kind() == jsontree.Array && i < len(part.Items()):
			paths = append(paths, missing(path+"[]", kid, part.Items()[i])...)
		case part.Get(kid.Key()).Exists():
			paths = append(paths, missing(path+"."+kid.Key(), kid, part.Get(kid.Key()))...)
		case kid.Exists() && kid.JSON() != "{}":
			paths = append(paths, path+"."+kid.Key())
		}
	}
	return paths
}
