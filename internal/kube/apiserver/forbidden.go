package apiserver

// Probes returns the fields of a container that hold a probe. An init container
// may have them only if it is a sidecar.
func Probes() []string { return []string{"livenessProbe", "readinessProbe", "startupProbe"} }

// ForbiddenInDebugContainer returns the fields that an ephemeral container cannot have.
func ForbiddenInDebugContainer() []string {
	return append(Probes(), "ports", "resources", "resizePolicy", "restartPolicy", "restartPolicyRules", "lifecycle")
}

// LinuxOnlyInSpec returns the fields that the spec of a Windows Pod cannot have.
func LinuxOnlyInSpec() []string {
	return []string{"hostIPC", "hostPID", "hostUsers", "resources", "shareProcessNamespace"}
}

// LinuxOnlyInPodSecurity says the same of the Pod's securityContext.
func LinuxOnlyInPodSecurity() []string {
	return []string{
		"appArmorProfile", "fsGroup", "fsGroupChangePolicy", "runAsGroup", "runAsUser", "seLinuxChangePolicy",
		"seLinuxOptions", "seccompProfile", "supplementalGroups", "supplementalGroupsPolicy", "sysctls",
	}
}

// LinuxOnlyInContainerSecurity says the same of a container's securityContext.
func LinuxOnlyInContainerSecurity() []string {
	return []string{
		"allowPrivilegeEscalation", "appArmorProfile", "capabilities", "privileged", "procMount",
		"readOnlyRootFilesystem", "runAsGroup", "runAsUser", "seLinuxOptions", "seccompProfile",
	}
}

// ExclusiveInSpec returns the pairs of fields that a Pod cannot have both in use.
func ExclusiveInSpec() [][2]string {
	return [][2]string{
		{"shareProcessNamespace", "hostPID"},
		{"hostUsers", "hostNetwork"},
		{"hostUsers", "hostPID"},
		{"hostUsers", "hostIPC"},
		{"schedulingGates", "nodeName"},
		{"hostnameOverride", "hostNetwork"},
		{"hostnameOverride", "setHostnameAsFQDN"},
		{"schedulingGroup", "evictionResponders"},
	}
}
