package admit

import (
	"encoding/base64"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"

	"graft.sh/graft/internal/display"
	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/jsontree"
)

// The API server truncates all warnings once they pass 4096 characters together.
const (
	maxWarningsLength = 4096
	maxWarningLength  = 256
)

// An Answer is the response in an AdmissionReview.
type Answer struct {
	// UID is the request's, as JSON.
	UID   string
	Patch []byte
	// Denial says why the request is refused. IsFault is set if that is because Graft could not decide.
	Denial   string
	IsFault  bool
	Warnings []string

	audit []annotation
}

type annotation struct{ key, value string }

// Answer returns what to send for a request. A denial says more than a fault.
func (r *Result) Answer(phase Phase, request *engine.Request) Answer {
	a := Answer{UID: request.Fields.Get("uid").JSON(), Patch: r.Patch, Denial: strings.Join(r.Denials(), "; "), Warnings: r.Warnings}
	if a.Denial == "" && r.Fault != nil {
		a.Denial, a.IsFault = r.Fault.Error(), true
	}
	for _, report := range r.Reports {
		if report.Fault != nil && engine.FailedRule(report.Fault) == "" {
			a.annotate(auditKeys[engine.Faulted], report.Policy.Name)
		}
		for _, result := range report.AllResults() {
			if key := auditKeys[result.Outcome]; key != "" && result.Reason != "" {
				a.annotate(key, fmt.Sprintf("%s/%s (%s)", report.Policy.Name, result.Rule, oneLine(result.Reason, maxWarningLength)))
			} else if key != "" {
				a.annotate(key, report.Policy.Name+"/"+result.Rule)
			}
		}
	}
	// The API server may call a mutating entry twice, and takes no second value for a key.
	for i := 0; phase == Mutating && i < len(a.audit); i++ {
		a.audit[i].key += "-" + strconv.FormatUint(uint64(crc32.ChecksumIEEE([]byte(a.audit[i].value))), 16)
	}
	return a
}

var auditKeys = map[engine.Outcome]string{
	engine.Changed: "changed-by", engine.Refused: "refused-by", engine.Warned: "warned-by", engine.WouldChange: "would-change",
	engine.WouldRefuse: "would-refuse", engine.Faulted: "failed", engine.Exempt: "exempt",
}

func (a *Answer) annotate(key, rule string) {
	const longest = 8 << 10
	switch at := slices.IndexFunc(a.audit, func(other annotation) bool { return other.key == key }); {
	case at < 0:
		a.audit = append(a.audit, annotation{key, rule})
	case len(a.audit[at].value) < longest:
		a.audit[at].value += "," + rule
	}
}

// AppendReview appends the AdmissionReview that holds the answer.
func (a *Answer) AppendReview(buf []byte) []byte {
	buf = slices.Grow(buf, 384+len(a.Patch)*4/3)
	buf = append(append(buf, `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":`...), a.UID...)
	switch {
	case a.Denial == "":
		buf = append(buf, `,"allowed":true`...)
	case a.IsFault:
		buf = append(buf, `,"allowed":false,"status":{"code":500,"reason":"InternalError","message":`...)
	default:
		buf = append(buf, `,"allowed":false,"status":{"code":403,"reason":"Forbidden","message":`...)
	}
	if a.Denial != "" {
		buf = append(jsontree.AppendQuoted(buf, oneLine(a.Denial, 4096)), '}')
	}
	if a.Patch != nil {
		buf = append(buf, `,"patchType":"JSONPatch","patch":"`...)
		buf = append(base64.StdEncoding.AppendEncode(buf, a.Patch), '"')
	}
	if a.audit != nil {
		buf = append(buf, `,"auditAnnotations":{`...)
		for _, note := range a.audit {
			buf = append(jsontree.AppendQuoted(append(jsontree.AppendQuoted(buf, note.key), ':'), note.value), ',')
		}
		buf[len(buf)-1] = '}'
	}
	if len(a.Warnings) > 0 {
		buf = append(buf, `,"warnings":[`...)
		room := maxWarningsLength
		for _, warning := range a.Warnings {
			line := oneLine(warning, maxWarningLength)
			if room -= len(line); room < 0 {
				break
			}
			buf = append(jsontree.AppendQuoted(buf, line), ',')
		}
		buf[len(buf)-1] = ']'
	}
	return append(buf, "}}"...)
}

// oneLine makes text fit a header. The API server silently drops a warning that
// holds a control character.
func oneLine(text string, limit int) string {
	if len(text) > limit {
		text = strings.ToValidUTF8(text[:limit-3], "") + "..."
	}
	return display.Line(text)
}
