package doctor

import (
	"cmp"
	"maps"
	"net"
	"slices"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"

	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/kube/pod"
	"graft.sh/graft/internal/kube/resource"
)

// These rules are about which requests a webhook is sent.

func systemNamespace(e *exam, w *webhook) *verdict {
	v := e.askAny(w, systemPods()).finding(w.ifFailsClosed(Error),
		"It is asked about Pods in kube-system. While it is down they %s, DNS and networking among them.", w.consequence())
	if (v == nil || v.notChecked != "") && w.failsClosed() {
		a := e.askAny(w, systemObjects())
		v = cmp.Or(a.finding(Warning, "It fails closed, and is asked about %s in kube-system.", a.resources()), v)
	}
	return v.fixedByExcluding(resource.SystemNamespaces()...)
}

func platformNamespace(e *exam, w *webhook) *verdict {
	if !w.failsClosed() || e.askAny(w, each(anywhere(replicaSetController), changes, "pods")).certainty == no {
		return nil
	}
	var samples []sample
	for _, namespace := range slices.Sorted(maps.Keys(e.namespaces)) {
		if resource.PlatformNamespaces().Has(namespace) {
			samples = append(samples, each(sample{namespace: namespace, user: replicaSetController}, changes, "pods")...)
		}
	}
	a := e.askAny(w, samples)
	if reason := e.whyUnread(namespaces, ""); samples == nil && reason != "" {
		return notChecked(reason)
	}
	return a.finding(Warning, "It fails closed, and is asked about Pods in %s, which the platform needs.", list(a.namespaces())).
		fixedByExcluding(a.namespaces()...)
}

func leases(e *exam, w *webhook) *verdict {
	if !w.failsClosed() && *w.TimeoutSeconds <= 3 {
		return nil
	}
	a := e.askAny(w, leaseWrites())
	return a.finding(w.ifFailsClosed(Error), "It is asked about Leases in %s. While it is down, leader election and node heartbeats %s.",
		list(a.namespaces()), w.consequence()).fixedByExcluding(resource.SystemNamespaces()...)
}

func criticalResource(e *exam, w *webhook) *verdict {
	a, startup := e.askAny(w, e.criticalRequests()), e.askAny(w, startupRequests())
	if startup.certainty > a.certainty {
		return startup.finding(w.ifFailsClosed(Error),
			"It is asked about %s, which a cluster needs in order to start. While it is down they %s.", startup.objects(), w.consequence()).
			fixedByDropping(startup, `, or add the matchCondition request.userInfo.username != 'system:apiserver' for all but CRDs`)
	}
	return a.finding(w.ifFailsClosed(Error),
		"It is asked about %s, which nodes and authentication depend on. While it is down they %s.", a.resources(), w.consequence()).
		fixedByDropping(a, "; a namespaceSelector does not apply to them")
}

func networkPlugin(e *exam, w *webhook) *verdict {
	if !w.failsClosed() {
		return nil
	}
	var worst answer
	var plugins []string
	for _, plugin := range e.workloads {
		if !plugin.isNodeCritical() {
			continue
		}
		for _, req := range (&backend{namespace: plugin.Namespace, templates: []corev1.PodTemplateSpec{plugin.firstPod()}}).creations() {
			a := e.ask(w, req)
			if a.certainty >= maybe {
				plugins = append(plugins, plugin.Kind+" "+plugin.Namespace+"/"+plugin.Name)
			}
			worst = worst.orWorse(a, req)
		}
	}
	// Manifests of a webhook rarely come with the network plugin, and that is not worth a remark.
	if reason := cmp.Or(e.unread[listing{kind: daemonSets}], e.unread[listing{kind: deployments}]); worst.certainty == no && reason != "" {
		if e.askAny(w, each(anywhere(controller("daemon-set")), creates, "pods")).certainty != no {
			return notChecked(reason)
		}
	}
	return worst.finding(Error,
		"It fails closed, and is asked about the Pods of %s, which a node needs before other Pods can run there. "+
			"Once the nodes are replaced, each waits for the other.", list(plugins)).fixedByExcluding(worst.namespaces()...)
}

// isNodeCritical reports whether a workload is like a network plugin, or its operator.
func (w workload) isNodeCritical() bool {
	spec := &w.Spec.Template.Spec
	return w.Kind != statefulSets && spec.HostNetwork && slices.Contains(pod.SystemPriorities(), spec.PriorityClassName)
}

func registeredAtRunTime(e *exam, w *webhook) *verdict {
	hasRules := func(other *webhook) bool { return other.config == w.config && len(other.Rules) > 0 }
	if e.live || w.index > 0 || slices.ContainsFunc(e.webhooks, hasRules) {
		return nil
	}
	return found(Info, "The configuration has no entries or no rules, so its server probably writes them when it runs. "+
		"What it will be asked about cannot be told from the manifest.").fixed("Run graft doctor on a cluster where it is installed.")
}

func systemRBAC(e *exam, w *webhook) *verdict {
	a := e.askAny(w, bootstrapRBAC())
	term := `{key: kubernetes.io/bootstrapping, operator: NotIn, values: [rbac-defaults]}`
	return a.finding(w.ifFailsClosed(Error),
		"It is asked about the system: %s that an API server writes as it starts, which can block an upgrade.", a.resources()).
		fixed("Add " + term + " to its objectSelector.matchExpressions.")
}

func recoveryPath(e *exam, w *webhook) *verdict {
	if !w.failsClosed() {
		return nil
	}
	a := e.askAny(w, recoveryRequests())
	return a.finding(Warning, "It fails closed, and is asked about %s, by which a cluster moves Pods and routes to them.", a.resources()).
		fixedByDropping(a, ", or set failurePolicy: Ignore")
}

func catchAll(e *exam, w *webhook) *verdict {
	severity := Info
	if w.failsClosed() {
		severity = Error
	}
	var samples []sample
	for _, user := range []string{admin, replicaSetController, kubelet} {
		samples = append(samples, each(anywhere(user), changes, "pods", "configmaps", "deployments", "nodes", "things.example.com")...)
	}
	return e.askAny(w.onlyCatchAll(), samples).
		finding(severity, "It matches every resource of every group. While it is down, those writes %s.", w.consequence()).
		fixed("Replace the wildcards in its rules by the groups and resources that it acts on.")
}

func secretsExposed(e *exam, w *webhook) *verdict {
	host := webhookconfig.Host(w.Entry)
	_, _, inside := e.serviceAt(host)
	if w.ClientConfig.URL == nil || inside.certainty == yes || host == "localhost" || net.ParseIP(host).IsLoopback() {
		return nil
	}
	a := e.askAny(w, each(anywhere(admin), changes, "secrets"))
	if a.certainty != no && inside.certainty == unknown {
		return notChecked(inside.why)
	}
	return a.finding(Warning, "Secrets, with their data, are sent to %s, outside the cluster.", host).fixedByDropping(a, "")
}

func ownedObjects(e *exam, w *webhook) *verdict {
	if w.config.Kind != webhookconfig.Mutating {
		return nil
	}
	by := func(owner string) sample { return anywhere(controller(owner)) }
	a := e.askAny(w, slices.Concat(each(by("deployment"), writes, "replicasets"), each(by("statefulset"), writes, "controllerrevisions")))
	return a.finding(Warning, "It may change %s. Their owner replaces one that differs from its template, without end.", a.resources()).
		fixedByDropping(a, "; change the Pods or their top workload instead")
}

func sideEffects(_ *exam, w *webhook) *verdict {
	if *w.SideEffects == admissionregistrationv1.SideEffectClassNone ||
		*w.SideEffects == admissionregistrationv1.SideEffectClassNoneOnDryRun {
		return nil
	}
	return found(Warning, "Its sideEffects is %s, so every dry run that it matches fails, kubectl diff included.", *w.SideEffects).
		fixedBySetting(w, "sideEffects", `"None"`, ", or NoneOnDryRun if it has some and holds them back in a dry run")
}
