package doctor

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"graft.sh/graft/internal/rig"
)

// twice gives the configuration a second webhook, which differs by an edit.
func twice(t *testing.T, differing edit) edit {
	_, entry, _ := strings.Cut(healthy, "webhooks:\n")
	entry, _, _ = strings.Cut(entry, "---")
	return edit{entry, entry + differing.and("hook.example.com", "second.example.com").of(t, entry)}
}

func TestAFixFitsTheStateThatItFinds(t *testing.T) {
	noSelector := edit{regexp.MustCompile(`  namespaceSelector.*\n`).FindString(healthy), ""}
	const everyExclusion = `/matchExpressions","value":\[\{[^}]*"values":\["calico-system","hook","kube-node-lease","kube-system"\]`
	for name, c := range map[string]doctorCase{
		"no exclusion undoes another": {edit: noSelector, extra: calico, want: "^ERROR +self-deadlock(.*" + everyExclusion + "){3}"},
		"an ignored rule excludes nothing": {
			edit: noSelector, options: Options{Ignore: []string{"system-namespace"}}, want: `"values":\["hook"\]`,
		},
		"commands name the examined cluster": {
			edit: down, options: Options{KubectlFlags: []string{"--context", "my staging"}}, want: "kubectl --context 'my staging' patch",
		},
		"one replica is scaled up": {edit: oneReady.and("replicas: 2", "replicas: 1"), want: "scale deployment/hook --replicas=2"},
		"five are not scaled down": {
			edit: oneReady.and("replicas: 2", "replicas: 5"),
			want: "Get the rest of its 5 replicas ready.\n\n",
		},
		"none are started, not restarted": {
			edit: seesItself.and(down...).and("replicas: 2", "replicas: 0"),
			want: "scale deployment/hook --replicas=1",
		},
		"a restart follows every patch": {
			edit: twice(t, nil).and(seesItself...).and(down...),
			want: `^[^/]*/[^\n]*(\n[^\n]+)*/webhooks/1/[^\n]*\n +kubectl -n hook rollout restart`,
		},
		"a URL keeps its port": {edit: byURL("hook.hook.svc:8443"), want: "port: 8443"},
		"a dead configuration is deleted": {
			edit: twice(t, nil).and("name: hook, port", "name: gone, port"),
			want: "kubectl delete mutatingwebhookconfiguration hook",
		},
		"a dead webhook leaves its others": {
			edit: twice(t, edit{"name: hook, port", "name: gone, port"}),
			want: `"name":"second.example.com","\$patch":"delete"`,
		},
	} {
		if text := c.examine(t).Text(false, 0); !regexp.MustCompile("(?s)" + c.want).MatchString(text) {
			t.Errorf("%s: expected %s in:\n%s", name, c.want, text)
		}
	}
}

func TestASlipInAManifestIsAnErrorAndNoPass(t *testing.T) {
	kind := schema.GroupVersionKind{Group: admissionregistrationv1.GroupName, Version: "v1", Kind: mutatingConfigurations}
	const good = `{"webhooks":[{"name":"w","clientConfig":{"url":"https://example.com"},"failurePolicy":"Ignore","matchPolicy":"Exact",
		"objectSelector":{"matchExpressions":[{"key":"a","operator":"Exists"}]},"rules":[{"operations":["CREATE"],"scope":"Cluster"}]}]}`
	rig.Must(t, NewSnapshot().Add(kind, []byte(good), ""))
	for slip := range slices.Chunk([]string{
		"Ignore", "ignore", "failurePolicy", "Exact", "exact", "matchPolicy", "Exists", "exists", "objectSelector",
		"CREATE", "create", "an operation", "Cluster", "cluster", "scope", `"url"`, `"URL"`, "clientConfig",
	}, 3) {
		err := NewSnapshot().Add(kind, []byte(strings.Replace(good, slip[0], slip[1], 1)), "")
		if err == nil || !strings.Contains(err.Error(), slip[2]) {
			t.Errorf("%s for %s gives: %v", slip[1], slip[0], err)
		}
	}
}
