package apiserver

import (
	"testing"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/kube/shape"
)

// No server above 1.34 can be asked, so these cases come from the source of 1.37.

func TestAReplacedPodKeepsWhatRulesWroteInNewerFields(t *testing.T) {
	for field, value := range map[string]string{"hostnameOverride": `"a"`, "schedulingGroup": `{"podGroupName":"a"}`} {
		w := Write{
			Resource: resource.Pods, Operation: Update,
			Object: jsontree.Literal(`{"spec":{}}`), OldObject: jsontree.Literal(`{"spec":{"` + field + `":` + value + `}}`),
		}
		hold := w.Hold(new(w.Leeway()))
		if hold == nil || !hold.Restores {
			t.Fatalf("%s: no rule could restore it", field)
		}
		w.Object.Get("spec").Set(field, jsontree.Literal(value))
		if hold.Undo(); !jsontree.Equal(w.Object, w.OldObject) {
			t.Errorf("the server would refuse %s", w.Object.JSON())
		}
	}
}

func TestAnInitContainerThatRunsOnceIsResizedOnlyWithItsUser(t *testing.T) {
	podWith := func(cpu string) *jsontree.Node {
		return jsontree.Literal(`{"spec":{"containers":[{"name":"app"}],"initContainers":[{"name":"a","resources":{"limits":{"cpu":"` + cpu + `"}}}]}}`)
	}
	for cpu, want := range map[string]bool{"1": false, "2": true} {
		w := Write{Resource: resource.Resize, Operation: Update, Object: podWith(cpu), OldObject: podWith("1")}
		if leeway := w.Leeway(); leeway.Container(w.Object.At("spec", "initContainers").Items()[0]).Has("resources") != want {
			t.Errorf("from 1 cpu to %s, may rules change it: want %v", cpu, want)
		}
	}
}

func TestOnlyASidecarAmongInitContainersIsRestartedForAResize(t *testing.T) {
	for restart, fits := range map[string]bool{"Always": true, "OnFailure": false} {
		object := jsontree.Literal(`{"spec":{"initContainers":[{"name":"a","restartPolicy":"` + restart +
			`","resizePolicy":[{"resourceName":"cpu","restartPolicy":"RestartContainer"}]}]}}`)
		item := object.At("spec", "initContainers").Items()[0].Get("resizePolicy").Items()[0]
		if why := Conflict(object, shape.Container().Field("resizePolicy").Elem, item); (why == "") != fits {
			t.Errorf("restartPolicy %s: the conflict is %q", restart, why)
		}
	}
}

func TestADefaultThatOnlyNewerReleasesHaveIsNeverWritten(t *testing.T) {
	sets := resource.Name{Group: "apps", Resource: "statefulsets"}
	field := shape.Of(sets).Field("spec").Field("updateStrategy").Field("rollingUpdate").Field("maxUnavailable")
	if ever, always := Fills(field); !ever || always {
		t.Errorf("filled in ever: %v, always: %v", ever, always)
	}
	object := jsontree.Literal(`{"spec":{"updateStrategy":{"rollingUpdate":{}}}}`)
	if Default(sets, object); object.At("spec", "updateStrategy", "rollingUpdate", "maxUnavailable").Exists() {
		t.Errorf("it is written: %s", object.JSON())
	}
}

// From 1.36 on, the resources of a suspended Job may change.
func TestRulesHaveASayInAJobsNewResourcesAndNoOtherField(t *testing.T) {
	jobWith := func(cpu string) *jsontree.Node {
		return jsontree.Literal(`{"spec":{"template":{"spec":{"containers":[{"name":"a","workingDir":"/","resources":{"limits":{"cpu":"` +
			cpu + `"}}}]}}}}`)
	}
	w := Write{Resource: resource.Name{Group: "batch", Resource: "jobs"}, Operation: Update, Object: jobWith("4"), OldObject: jobWith("1")}
	hold := w.Hold(new(w.Leeway()))
	if hold == nil || !hold.Restores {
		t.Fatal("no rule would run on it")
	}
	container := w.Object.At("spec", "template", "spec", "containers").Items()[0]
	container.At("resources", "limits").Set("cpu", jsontree.Text("2"))
	container.Set("workingDir", jsontree.Text("/other"))
	if hold.Undo(); !jsontree.Equal(w.Object, jobWith("2")) {
		t.Errorf("got %s", w.Object.JSON())
	}
}
