package integration

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"graft.sh/graft/internal/rig"
	"graft.sh/graft/pkg/doctor"
)

type recorder struct {
	http.RoundTripper
	requests []string
}

func (r *recorder) RoundTrip(request *http.Request) (*http.Response, error) {
	r.requests = append(r.requests, request.Method+" "+request.URL.Path)
	return r.RoundTripper.RoundTrip(request)
}

// It runs before the parallel tests, whose namespaces would add pages to its lists.
func TestTheDoctorReadsLittleAndSaysWhatItMayNot(t *testing.T) {
	manifest := "apiVersion: admissionregistration.k8s.io/v1\nkind: ValidatingWebhookConfiguration\nmetadata: {name: many}\nwebhooks:\n"
	for i := range 50 {
		manifest += fmt.Sprintf("- {name: w%d.many.example, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: absent-%[1]d, name: s}}}\n", i)
	}
	cluster.MustApply(t, manifest+`---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: auditor}, rules: [{apiGroups: [admissionregistration.k8s.io], resources: ["*"], verbs: [list]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: auditor},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: auditor}, subjects: [{kind: User, name: auditor}]}`)

	config, seen := rest.CopyConfig(cluster.Config), &recorder{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { seen.RoundTripper = next; return seen })
	snapshot := rig.Try(doctor.Gather(t.Context(), kubernetes.NewForConfigOrDie(config).Discovery().RESTClient())).Must(t)
	rig.Must(t, rig.ExpectText(doctor.Examine(snapshot, doctor.Options{Now: time.Now()}).Text(false, 0), "The namespace of Service absent-49/s does not exist"))
	if all := strings.Join(seen.requests, "\n"); len(seen.requests) > 16 || strings.Count(all, "GET ") != len(seen.requests) || strings.Contains(all, "secrets") {
		t.Errorf("the doctor sent:\n%s", all)
	}

	rig.Await(t, "the auditor's view", func() error {
		out, _ := cluster.Graft(t, "doctor", "--as", "auditor")
		return cmp.Or(rig.ExpectText(out, "NOT CHECKED", "because you may not list services"), rig.Expect(!strings.Contains(out, "does not exist"), "it guessed: %s", out))
	})
	_, err := cluster.Graft(t, "doctor", "--as", "nobody")
	expectError(t, err, "exit status 2", "you may not list mutatingwebhookconfigurations")
}
