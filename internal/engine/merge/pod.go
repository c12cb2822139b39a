package merge

import (
	"slices"
	"strings"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
)

func (d *draft) fitPodSystem() {
	d.fitOperatingSystem(d.target, apiserver.LinuxOnlyInPodSecurity())
	if pod.IsWindows(d.target) {
		d.because("it is a Windows Pod")
		for _, field := range apiserver.LinuxOnlyInSpec() {
			d.drop(field)
		}
		if !d.Overwrite {
			d.drop("os")
			d.drop("nodeSelector", "kubernetes.io/os")
		}
	}
}

// fitOperatingSystem drops Linux security settings from a Windows Pod, and Windows ones from a Pod
// that names another operating system.
func (d *draft) fitOperatingSystem(spec *jsontree.Node, linuxOnly []string) {
	d.because("it is for another operating system")
	if pod.IsWindows(spec) {
		for _, field := range linuxOnly {
			d.drop(securityContext, field)
		}
	} else if spec.At("os", "name").Exists() {
		d.drop(securityContext, "windowsOptions")
	}
}

func (d *draft) fitExclusiveFields() {
	for _, pair := range apiserver.ExclusiveInSpec() {
		for i, field := range pair {
			if inUse(d.writes(field)) && inUse(d.target.Get(pair[1-i])) {
				d.because("it cannot go with " + pair[1-i]).drop(field)
			}
		}
	}
}

// fitToContainers drops the defaults for a Pod that contradict one of its containers.
func (d *draft) fitToContainers() {
	containers := pod.Containers(d.target)
	anyContainer := func(test func(*jsontree.Node) bool) bool { return slices.ContainsFunc(containers, test) }

	if d.writes(securityContext, "runAsNonRoot").True() && (isRoot(d.result(securityContext, "runAsUser")) ||
		anyContainer(func(c *jsontree.Node) bool { return isRoot(c.At(securityContext, "runAsUser")) })) {
		d.because(runsAsRoot).drop(securityContext, "runAsNonRoot")
	}
	if d.fragment.Get("resources") != nil && (d.target.Get("resources").Exists() ||
		anyContainer(func(c *jsontree.Node) bool { return len(c.Get("resources").Children()) > 0 })) {
		d.because("they might not cover what the Pod asks for already").drop("resources")
	}
	if d.writes("hostNetwork").True() && anyContainer(mapsAPort) {
		d.because("a container maps a port of the host to another").drop("hostNetwork")
	}
	if d.writes("hostUsers").False() && anyContainer(func(c *jsontree.Node) bool { return c.Get("volumeDevices").Exists() }) {
		d.because("a container has a device").drop("hostUsers")
	}
}

func (d *draft) fitSysctls() {
	d.because("the Pod shares that namespace with the host").dropItems(func(sysctl *jsontree.Node) bool {
		if strings.HasPrefix(sysctl.Get("name").Str(), "net") {
			return d.target.Get("hostNetwork").True()
		}
		return d.target.Get("hostIPC").True()
	}, securityContext, "sysctls")
}

// fitProfiles drops a seccomp or AppArmor profile, which the API server refuses if it disagrees with the older annotation.
func (d *draft) fitProfiles() {
	for _, annotation := range d.target.Parent().At("metadata", "annotations").Children() {
		if annotation.Key() == "seccomp.security.alpha.kubernetes.io/pod" {
			d.because(annotated).drop(securityContext, "seccompProfile")
		} else if strings.HasPrefix(annotation.Key(), appArmorAnnotation) {
			d.because(annotated).drop(securityContext, "appArmorProfile")
		}
	}
}

// inUse reports whether a field turns its feature on. For most that is any value but false. hostUsers
// is true by default, so for it that is false.
func inUse(field *jsontree.Node) bool {
	if field.Exists() && field.Key() == "hostUsers" {
		return field.False()
	}
	return field.Exists() && !field.False()
}

func mapsAPort(container *jsontree.Node) bool {
	return slices.ContainsFunc(container.Get("ports").Items(), func(port *jsontree.Node) bool {
		return port.Get("hostPort").Exists() && !jsontree.Equal(port.Get("hostPort"), port.Get("containerPort"))
	})
}
