package apiserver

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"graft.sh/graft/internal/jsontree"
	"graft.sh/graft/internal/kube/pod"
)

// podConflict is [Conflict] for the parts of a Pod.
func podConflict(object *jsontree.Node, id string, value *jsontree.Node) string {
	if row := podConflicts[id]; row != nil {
		return row(object, value)
	}
	return ""
}

// PodConflicts returns the keys of the rows for the parts of a Pod. The export translates each, or refuses it.
func PodConflicts() []string { return slices.Sorted(maps.Keys(podConflicts)) }

// podConflicts has a row for a field, by its ID, or for the items of a list, by their type.
var podConflicts = map[string]func(object, value *jsontree.Node) string{
	"Container": func(_, value *jsontree.Node) string {
		return unless(countNamed(value.Parent().Parent(), value.Get("name").Str()) == 1, "another container has that name")
	},
	"Container.resources": func(_, value *jsontree.Node) string {
		return unless(!value.Parent().Added() || fitsBudget(specOf(value), value), "the Pod's own resources have no room for them")
	},
	"ContainerResizePolicy": func(_, value *jsontree.Node) string {
		container := value.Parent().Parent()
		restarts := specOf(value).Get("restartPolicy").Str() != "Never" &&
			(container.Parent().Key() != pod.Init || container.Get("restartPolicy").Str() == "Always")
		return unless(restarts || value.Get("restartPolicy").Str() != "RestartContainer", "the container is never restarted")
	},
	"Lifecycle.preStop":   sleepConflict,
	"Lifecycle.postStart": sleepConflict,
	"VolumeMount": func(object, value *jsontree.Node) string {
		return unless(hasVolume(object, specOf(value), value.Get("name").Str()), "the Pod has no such volume")
	},
	"VolumeMount.mountPropagation": func(_, value *jsontree.Node) string {
		privileged := value.Parent().Parent().Parent().At("securityContext", "privileged").True()
		return unless(privileged || value.Str() != "Bidirectional", "it needs a privileged container")
	},
	"VolumeDevice": func(_, value *jsontree.Node) string {
		return deviceConflict(specOf(value), value)
	},
	"ResourceClaim": func(_, value *jsontree.Node) string {
		return unless(specOf(value).Get("resourceClaims").Find("name", value.Get("name").Str()) != nil, "the Pod has no such claim")
	},
	"ContainerPort.name": func(_, value *jsontree.Node) string {
		return unless(!repeated(value.Parent(), "name"), "another port has that name")
	},
	"ContainerPort.hostPort": hostPortConflict,
	"ContainerPort":          hostPortConflict,
	"SecurityContext.procMount": func(_, value *jsontree.Node) string {
		return unless(value.Str() != "Unmasked" || specOf(value).Get("hostUsers").False(), "it needs hostUsers: false")
	},
	"SecurityContext.windowsOptions": func(_, value *jsontree.Node) string {
		return unless(specOf(value).At("os", "name").Str() != "linux", "it is a Linux Pod")
	},
	"WindowsSecurityContextOptions.hostProcess": hostProcessConflict,
	"Toleration.value": func(_, value *jsontree.Node) string {
		return unless(value.Parent().Get("operator").Str() != "Exists", "the toleration is for every value")
	},
	"Toleration.operator": func(_, value *jsontree.Node) string {
		return unless(value.Str() != "Exists" || value.Parent().Get("value").Str() == "", "the toleration is for one value")
	},
	"TopologySpreadConstraint.minDomains": func(_, value *jsontree.Node) string {
		return unless(value.Parent().Get("whenUnsatisfiable").Str() == "DoNotSchedule", "it needs whenUnsatisfiable: DoNotSchedule")
	},
	"TopologySpreadConstraint.matchLabelKeys": func(_, value *jsontree.Node) string {
		selector := value.Parent().Get("labelSelector")
		selected := func(key *jsontree.Node) bool {
			return selector.At("matchLabels", key.Str()) != nil || selector.Get("matchExpressions").Find("key", key.Str()) != nil
		}
		return unless(selector.Exists() && !slices.ContainsFunc(value.Items(), selected), "it needs a labelSelector without those keys")
	},
	"PodSpec.hostNetwork": func(_, value *jsontree.Node) string {
		spec := value.Parent()
		return cmp.Or(unless(hostPortsFit(spec), "two containers would use one port of the host"), sysctlConflict(spec, value, true))
	},
	"PodSpec.hostIPC": func(_, value *jsontree.Node) string {
		return sysctlConflict(value.Parent(), value, false)
	},
	"PodSpec.os": func(_, value *jsontree.Node) string {
		return osConflict(value.Parent())
	},
	"EnvVar": func(_, value *jsontree.Node) string {
		file := value.At("valueFrom", "fileKeyRef")
		fits := !file.Exists() || specOf(value).Get("volumes").Find("name", file.Get("volumeName").Str()).Get("emptyDir").Exists()
		return unless(fits, "the Pod has no emptyDir volume with that file")
	},
}

func sleepConflict(_, value *jsontree.Node) string {
	grace, given := specOf(value).Get("terminationGracePeriodSeconds").Int()
	sleep, _ := value.At("sleep", "seconds").Int()
	return unless(!given || sleep <= grace, "it sleeps longer than terminationGracePeriodSeconds")
}

func hostProcessConflict(_, value *jsontree.Node) string {
	spec, path := specOf(value), []string{"securityContext", "windowsOptions", "hostProcess"}
	ofPod := spec.At(path...)
	differs := func(container *jsontree.Node) bool {
		return cmp.Or(container.At(path...), ofPod).True() != value.True()
	}
	agrees := cmp.Or(ofPod, value).True() == value.True() && !slices.ContainsFunc(pod.Containers(spec), differs)
	return cmp.Or(unless(!value.True() || spec.Get("hostNetwork").True(), "it needs hostNetwork"),
		unless(agrees, "the Pod and all of its containers must have the same"))
}

func hostPortConflict(_, value *jsontree.Node) string {
	return unless(hostPortsFit(specOf(value)), "the host's port is taken, or differs from the container's under hostNetwork")
}

// specOf returns the Pod's spec that holds a value.
func specOf(value *jsontree.Node) *jsontree.Node {
	for value != nil && value.Get(pod.Regular).Kind() != jsontree.Array && value.Get(pod.Init).Kind() != jsontree.Array {
		value = value.Parent()
	}
	return value
}

func countNamed(spec *jsontree.Node, name string) (count int) {
	for _, container := range pod.Containers(spec) {
		if container.Get("name").Str() == name {
			count++
		}
	}
	return count
}

// hasVolume errs toward yes for a custom resource, whose controller may add volumes.
func hasVolume(object, spec *jsontree.Node, name string) bool {
	claimed := func(claim *jsontree.Node) bool { return claim.At("metadata", "name").Str() == name }
	group, _, _ := strings.Cut(object.Get("apiVersion").Str(), "/")
	return spec.Get("volumes").Find("name", name) != nil || strings.Contains(group, ".") ||
		slices.ContainsFunc(object.At("spec", "volumeClaimTemplates").Items(), claimed)
}

func deviceConflict(spec, device *jsontree.Node) string {
	volume, mounts := spec.Get("volumes").Find("name", device.Get("name").Str()), device.Parent().Parent().Get("volumeMounts")
	mounted := mounts.Find("name", device.Get("name").Str()) != nil || mounts.Find("mountPath", device.Get("devicePath").Str()) != nil
	return cmp.Or(unless(volume.Get("persistentVolumeClaim").Exists() || volume.Get("ephemeral").Exists(), "the Pod has no such claim"),
		unless(!mounted && !repeated(device, "name"), "the container uses that volume or path already"),
		unless(!spec.Get("hostUsers").False(), "a Pod with hostUsers: false cannot have devices"))
}

func hostPortsFit(spec *jsontree.Node) bool {
	hostNetwork := spec.Get("hostNetwork").True()
	var taken []string
	for _, container := range pod.Containers(spec) {
		for _, port := range container.Get("ports").Items() {
			host := port.Get("hostPort")
			if hostNetwork && host.Exists() && !jsontree.Equal(host, port.Get("containerPort")) {
				return false
			}
			if hostNetwork {
				host = port.Get("containerPort")
			}
			if !host.Exists() || container.Parent().Key() != pod.Regular {
				continue // init containers are checked one by one
			}
			address := cmp.Or(port.Get("protocol").Str(), "TCP") + "/" + port.Get("hostIP").Str() + "/" + host.JSON()
			if slices.Contains(taken, address) {
				return false
			}
			taken = append(taken, address)
		}
	}
	return true
}

// sysctlConflict is for sharing the host's network or, if not that, its IPC.
func sysctlConflict(spec, shared *jsontree.Node, network bool) string {
	return unless(!shared.True() || !slices.ContainsFunc(spec.At("securityContext", "sysctls").Items(), func(sysctl *jsontree.Node) bool {
		return strings.HasPrefix(sysctl.Get("name").Str(), "net") == network
	}), "the Pod sets sysctls of that namespace")
}

func osConflict(spec *jsontree.Node) string {
	has := func(holder *jsontree.Node, fields []string) bool {
		return slices.ContainsFunc(fields, func(field string) bool { return holder.Get(field).Exists() })
	}
	inSpec, inPod, inContainer := LinuxOnlyInSpec(), LinuxOnlyInPodSecurity(), LinuxOnlyInContainerSecurity()
	if spec.At("os", "name").Str() != "windows" {
		inSpec, inPod, inContainer = nil, []string{"windowsOptions"}, []string{"windowsOptions"}
	}
	foreign := has(spec, inSpec) || has(spec.Get("securityContext"), inPod) ||
		slices.ContainsFunc(pod.Containers(spec), func(c *jsontree.Node) bool { return has(c.Get("securityContext"), inContainer) })
	return unless(!foreign, "the Pod has settings for the other system")
}

// fitsBudget reports whether a container's resources fit in those of its Pod, if that has any.
func fitsBudget(spec, resources *jsontree.Node) bool {
	budget := spec.Get("resources")
	for _, side := range budget.Children() {
		for _, amount := range side.Children() {
			name := amount.Key()
			allowed, _ := ReadQuantity(amount)
			needed := requested(spec, name)
			if needed.Cmp(allowed) > 0 || exceeds(resources.At("limits", name), budget.At("limits", name)) {
				return false
			}
		}
	}
	return true
}

// requested returns how much of a resource a Pod's containers ask for at one time.
func requested(spec *jsontree.Node, name string) resource.Quantity {
	var running, peak resource.Quantity
	for _, container := range pod.Containers(spec) {
		resources := container.Get("resources")
		amount, _ := ReadQuantity(cmp.Or(resources.At("requests", name), resources.At("limits", name)))
		amount.Add(running)
		if container.Parent().Key() != pod.Init || container.Get("restartPolicy").Str() == "Always" {
			running = amount.DeepCopy()
		}
		if amount.Cmp(peak) > 0 {
			peak = amount
		}
	}
	return peak
}

// exceeds reports whether two quantities are both there, and the first is greater.
func exceeds(a, b *jsontree.Node) bool {
	first, okFirst := ReadQuantity(a)
	second, okSecond := ReadQuantity(b)
	return okFirst && okSecond && first.Cmp(second) > 0
}

// IsGuaranteed reports whether some containers would give their Pod the quality of service Guaranteed.
func IsGuaranteed(containers []*jsontree.Node) bool {
	return !slices.ContainsFunc(containers, func(container *jsontree.Node) bool {
		return slices.ContainsFunc([]string{"cpu", "memory"}, func(name string) bool {
			limit := container.At("resources", "limits", name)
			return !limit.Exists() || exceeds(limit, container.At("resources", "requests", name))
		})
	})
}
