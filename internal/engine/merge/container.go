package merge

import (
	"slices"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/shape"
)

const securityContext = "securityContext"

// Reasons that hold for both a container and a Pod.
const (
	runsAsRoot = "it runs as root, so the kubelet would not start it"
	annotated  = "an annotation names a profile already"
)

// podSpec is for a target that is a container.
func (d *draft) podSpec() *jsontree.Node { return d.target.Parent().Parent() }

// fitList takes out what a debug container, or an init container that runs once, cannot have.
func (d *draft) fitList() {
	list, spec := d.target.Parent(), d.podSpec()
	switch {
	case list.Key() == pod.Ephemeral:
		d.asUsual("a debug container cannot have it")
		for _, field := range apiserver.ForbiddenInDebugContainer() {
			d.drop(field)
		}
		// A running Pod cannot gain volumes.
		d.dropItems(func(mount *jsontree.Node) bool {
			return mount.Get("subPath").Exists() || mount.Get("subPathExpr").Exists() ||
				spec.Get("volumes").Find("name", mount.Get("name").Str()) == nil
		}, "volumeMounts")
	case list.Key() == pod.Init && d.result("restartPolicy").Str() != "Always":
		d.because("an init container cannot have it").drop("lifecycle")
		for _, probe := range apiserver.Probes() {
			d.drop(probe)
		}
	}
}

func (d *draft) fitProbes() {
	for _, probe := range apiserver.Probes() {
		if wanted := d.fragment.Get(probe); wanted != nil && !d.target.Get(probe).Exists() && !hasHandler(wanted) {
			d.asUsual("it only adjusts a probe, and there is none").drop(probe)
		}
	}
}

func (d *draft) fitContainerSystem() {
	if d.fragment.Get(securityContext) != nil {
		d.fitOperatingSystem(d.podSpec(), apiserver.LinuxOnlyInContainerSecurity())
	}
}

func (d *draft) fitCommand() {
	// An empty target is a container that the fragment adds.
	if d.Append && len(d.target.Children()) > 0 && len(d.target.Get("command").Items()) == 0 {
		d.because("the container has none, so it would replace the image's ENTRYPOINT").drop("command")
		if len(d.target.Get("args").Items()) == 0 {
			d.because("the container has no command and no args, so they would replace the image's CMD").drop("args")
		}
	}
}

func hasHandler(probe *jsontree.Node) bool {
	handlers := shape.Container().Field("livenessProbe").OneOf
	return slices.ContainsFunc(handlers, func(handler string) bool { return probe.Get(handler).Exists() })
}

func (d *draft) fitPortNames() {
	d.because("another port has that name").dropItems(func(port *jsontree.Node) bool {
		if other := d.target.Get("ports").Find("name", port.Get("name").Str()); other != nil {
			return !jsontree.Equal(other.Get("containerPort"), port.Get("containerPort"))
		}
		return false
	}, "ports")
}

func (d *draft) fitMounts() {
	d.because("a device has that name or path").dropItems(func(mount *jsontree.Node) bool {
		devices := d.target.Get("volumeDevices")
		return devices.Find("devicePath", mount.Get("mountPath").Str()) != nil || devices.Find("name", mount.Get("name").Str()) != nil
	}, "volumeMounts")
}

func (d *draft) fitSecurityDefaults() {
	if d.fragment.Get(securityContext) == nil {
		return
	}
	spec := d.podSpec()
	// A container's securityContext overrides the Pod's, so drop a default that differs from what the
	// Pod sets.
	for _, inherited := range spec.Get(securityContext).Children() {
		if wanted := d.fragment.At(securityContext, inherited.Key()); !jsontree.Equal(wanted, inherited) {
			d.asUsual("the Pod's own securityContext has another value").drop(securityContext, inherited.Key())
		}
	}
	own := d.target.Get(securityContext)
	d.because("it contradicts the container's own privileges")
	switch {
	case own.Get("privileged").True() || addsSysAdmin(own):
		if d.writes(securityContext, "allowPrivilegeEscalation").False() {
			d.drop(securityContext, "allowPrivilegeEscalation")
		}
	case own.Get("allowPrivilegeEscalation").False():
		if d.writes(securityContext, "privileged").True() {
			d.drop(securityContext, "privileged")
		}
		if addsSysAdmin(d.fragment.Get(securityContext)) {
			d.drop(securityContext, "capabilities", "add")
		}
	}
	user := d.result(securityContext, "runAsUser")
	if !user.Exists() {
		user = spec.At(securityContext, "runAsUser")
	}
	if isRoot(user) && d.writes(securityContext, "runAsNonRoot").True() {
		d.because(runsAsRoot).drop(securityContext, "runAsNonRoot")
	}
	// The API server refuses a seccomp or AppArmor profile that disagrees with the older annotation
	// for it.
	d.because(annotated)
	annotations, name := spec.Parent().At("metadata", "annotations"), d.target.Get("name").Str()
	if annotations.Get("container.seccomp.security.alpha.kubernetes.io/"+name) != nil {
		d.drop(securityContext, "seccompProfile")
	}
	if annotations.Get(appArmorAnnotation+name) != nil {
		d.drop(securityContext, "appArmorProfile")
	}
}

const appArmorAnnotation = "container.apparmor.security.beta.kubernetes.io/"

func addsSysAdmin(context *jsontree.Node) bool {
	return slices.ContainsFunc(context.At("capabilities", "add").Items(), func(capability *jsontree.Node) bool {
		return capability.Str() == "CAP_SYS_ADMIN" || capability.Str() == "SYS_ADMIN"
	})
}

func isRoot(user *jsontree.Node) bool {
	id, ok := user.Int()
	return ok && id == 0
}
