package oracle

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

// A step is a request, and its result with all taken out that differs between namespaces.
type step struct {
	what    string
	object  *jsontree.Node
	result  string
	changed bool
}

const (
	denied = "denied: "
	fault  = "a fault"
)

func (s step) agreesWith(other step) bool {
	// A mutating policy refuses by failing, with the words in its error.
	words, isDenial := strings.CutPrefix(s.result, denied)
	return s.result == other.result || (isDenial && strings.HasPrefix(other.result, fault) && strings.Contains(other.result, words)) ||
		(strings.HasPrefix(s.result, fault) && strings.HasPrefix(other.result, fault))
}

// differences returns the result from a little before the place where another's differs.
func (s step) differences(other step) string {
	at := 0
	for at < min(len(s.result), len(other.result)) && s.result[at] == other.result[at] {
		at++
	}
	return fmt.Sprintf("%.600s", s.result[max(0, at-150):])
}

var (
	varying = regexp.MustCompile(`kube-api-access-\w{5}|[0-9a-f]{8}-[0-9a-f-]{27}|\d{4}-\d\d-\d\dT[\d:]{8}Z|(hook|twin|next)-\w{8}`)
	refusal = regexp.MustCompile(`(?s)denied (?:the )?request: (policy ".*)`)
	warned  = regexp.MustCompile(`policy "\w+"(?:,| would refuse this:) rule "([^"]*)":`)
)

func (w *twins) resultOf(got answer, err error) string {
	switch text := fmt.Sprint(err); {
	case err == nil:
	case refusal.MatchString(text):
		return denied + varying.ReplaceAllString(refusal.FindStringSubmatch(text)[1], "*")
	case strings.Contains(text, "failed calling webhook"), strings.Contains(text, "denied request"):
		return fault + ": " + text
	default:
		text, _, _ = strings.Cut(text, "pod updates may not change") // what follows is a diff
		return "invalid: " + varying.ReplaceAllString(text, "*")
	}
	object := got.object.Clone()
	for _, key := range []string{"managedFields", "resourceVersion"} {
		object.At("metadata", key).Remove()
	}
	if resourceOf(object).Resource == "services" {
		object = object.Get("metadata") // its addresses are drawn at random
	}
	return varying.ReplaceAllString(object.JSON(), "*") + strings.Join(w.warningRules(slices.Sorted(slices.Values(got.warnings))), "")
}

// warningRules keeps what an export has of some warnings: it gives one for each rule that requires.
func (w *twins) warningRules(warnings []string) (starts []string) {
	for _, text := range warnings {
		found := warned.FindStringSubmatch(text)
		if found == nil || strings.Contains(text, "skipped: ") || slices.Contains(starts, found[0]) {
			continue
		}
		if rule := jsontree.Literal(w.rules).Find("name", found[1]); rule.Get("require").Exists() {
			starts = append(starts, found[0])
		}
	}
	return starts
}

func (w *twins) transcript(t *testing.T, side string) (steps []step) {
	for _, object := range w.created {
		got, err := w.at(side, object, "a").try(t, object)
		created := step{what: "a creation", object: object, result: w.resultOf(got, err)}
		created.changed = side == hooked && err == nil && w.changes(t, object, got)
		steps = append(steps, created)
	}
	for i, object := range w.lived {
		for _, age := range []string{"old", "new"} {
			steps = append(steps, w.live(t, w.at(side, object, fmt.Sprint(age, "-", i)), object)...)
		}
	}
	return steps
}

// changes reports whether the policy made a difference to a creation.
func (w *twins) changes(t *testing.T, object *jsontree.Node, got answer) bool {
	control, err := address{resourceOf(object), plain, "a"}.try(t, object)
	got.warnings, control.warnings = nil, nil
	return strings.ReplaceAll(w.resultOf(control, err), plain, "*") != w.resultOf(got, nil)
}

// live takes an object through the updates that it may meet.
func (w *twins) live(t *testing.T, at address, object *jsontree.Node) (steps []step) {
	note := func(what string, got answer, err error) {
		steps = append(steps, step{what: at.name + ": " + what, object: object, result: w.resultOf(got, err)})
	}
	patch := func(what, subresource string, body []byte) {
		request := dryRun(client().Patch(types.StrategicMergePatchType))
		got, err := at.send(t, request, strings.TrimSuffix(at.name+"/"+subresource, "/"), body)
		note(what, got, err)
	}
	stored, err := at.send(t, client().Get(), at.name, nil)
	if strings.HasPrefix(at.name, "new") {
		stored, err = at.create(t, object)
		note("a creation", stored, err)
	}
	if err != nil {
		return steps
	}
	patch(clientSide, "", (&trial{t: t, written: object}).clientSidePatch(at, stored.object))
	got, err := at.send(t, dryRun(client().Patch(types.ApplyPatchType)).Param("fieldManager", "user").Param("force", "true"), at.name, at.named(object))
	note(serverSide, got, err)
	got, err = at.send(t, dryRun(client().Put().SetHeader("Content-Type", "application/json")), at.name, at.named(object))
	note("a replacement", got, err)
	patch("a new label", "", []byte(newLabel))
	patch("the loss of its finalizers", "", []byte(`{"metadata":{"finalizers":null}}`))
	var newImage []byte
	if at.of == resource.Pods {
		name := pod.Spec(object).Get(pod.Regular).Items()[0].Get("name").JSON()
		newImage = fmt.Appendf(nil, `{"spec":{"containers":[{"name":%s,"image":"app:latest"}]}}`, name)
		patch("a new image", "", newImage)
		patch("new labels, through its status", "status", []byte(`{"metadata":{"labels":{"edited":"yes","app":"","team":null}}}`))
		patch("a debug container", "ephemeralcontainers", []byte(debugContainer))
		patch("a resize", "resize", fmt.Appendf(nil, `{"spec":{"containers":[{"name":%s,"resources":{"limits":{"cpu":"3"}}}]}}`, name))
	}
	err = at.delete(t)
	steps = append(steps, step{what: at.name + ": a deletion", object: object, result: fmt.Sprint(err == nil)})
	patch("a new label, once it is deleted", "", []byte(newLabel))
	if newImage != nil {
		patch("a new image, once it is deleted", "", newImage)
	}
	patch("its release", "", []byte(`{"metadata":{"finalizers":null}}`))
	return steps
}
