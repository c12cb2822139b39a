package admit_test

import (
	"strings"
	"testing"

	"graft.sh/graft/internal/admit"
	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
)

func TestAnAnswerKeepsUsersTextAsText(t *testing.T) {
	answer := admit.Answer{UID: `"1"`, Denial: "a\"\n\x1bb", Warnings: []string{"x\r\nSet-Cookie: y", strings.Repeat("é", 200)}}
	want := toJSON(t, `{apiVersion: admission.k8s.io/v1, kind: AdmissionReview, response: {uid: "1", allowed: false,
		status: {code: 403, reason: Forbidden, message: "a\"  b"}, warnings: ["x  Set-Cookie: y", `+strings.Repeat("é", 126)+`...]}}`)
	if got := string(answer.AppendReview(nil)); !jsontree.Equal(jsontree.Literal(got), jsontree.Literal(want)) {
		t.Errorf("got %s\nwant %s", got, want)
	}
}

func TestTheAuditLogNamesEachRuleThatRefuses(t *testing.T) {
	chain := chainOf(t, nil, `name: p, match: [{resources: [pods]}], rules: [{name: r, require: "false"}, {name: s, require: "false"}]`,
		`name: q, match: [{resources: [pods]}], rules: [{name: r, require: "false"}]`)
	r := request(t, submit(t, resource.Pods, "{}"))
	result := chain.Validate(t.Context(), r)
	answer := result.Answer(admit.Validating, r)
	expectIn(t, string(answer.AppendReview(nil)), `{response: {auditAnnotations: {refused-by: "p/r,p/s,q/r"}}}`)
}
