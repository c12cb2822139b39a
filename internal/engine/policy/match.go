package policy

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"graft.sh/graft/internal/kube/apiserver"
	"graft.sh/graft/internal/kube/resource"
	"graft.sh/graft/internal/yamldoc"
)

// A Match selects requests.
type Match struct {
	Targets                           []Target
	NamespaceSelector, ObjectSelector metav1.LabelSelector
	FailurePolicy                     admissionregistrationv1.FailurePolicyType
	TimeoutSeconds                    int32
	// Guards are filled in by the engine.
	Guards []Guard
}

// A Guard is a resource through which a matched object could be changed to break a require. Only such rules see it.
type Guard struct {
	Resource, Parent resource.Name
	// Paths are what those rules go by in the object.
	Paths [][]string
}

// A Target is a resource and the operations on it that match.
type Target struct {
	Resource   resource.Name
	Operations []apiserver.Operation
	// Version is the one in which rules see a custom resource. Without it, they see the requester's.
	Version string
}

// Covers reports whether the match takes in an operation on a resource.
func (m *Match) Covers(name resource.Name, operation apiserver.Operation) bool {
	return slices.ContainsFunc(m.Targets, func(t Target) bool {
		return t.Resource == name && slices.Contains(t.Operations, operation)
	})
}

// FailsClosed reports whether a fault refuses the request.
func (m *Match) FailsClosed() bool { return m.FailurePolicy == admissionregistrationv1.Fail }

func readMatch(node *yaml.Node) (Match, error) {
	match := Match{FailurePolicy: admissionregistrationv1.Fail, TimeoutSeconds: 5}
	var names []resource.Name
	var operations []apiserver.Operation
	err := yamldoc.Fields{
		"resources": yamldoc.AtMost(MaxListed, yamldoc.List(yamldoc.Scalar(func(spelling string) error {
			name, err := resource.Parse(spelling)
			if err == nil {
				err = checkMatchable(name)
			}
			if err != nil {
				return fmt.Errorf("resource %s: %w", yamldoc.Quote(spelling), err)
			}
			names = append(names, name)
			return nil
		}))),
		"operations": yamldoc.List(func(node *yaml.Node) error {
			var operation apiserver.Operation
			err := yamldoc.OneOf(&operation, apiserver.Create, apiserver.Update, apiserver.Delete, apiserver.Connect)(node)
			if !slices.Contains(operations, operation) {
				operations = append(operations, operation)
			}
			return err
		}),
		"namespaceSelector": readSelector(&match.NamespaceSelector),
		"objectSelector":    readSelector(&match.ObjectSelector),
		"failurePolicy":     yamldoc.OneOf(&match.FailurePolicy, admissionregistrationv1.Fail, admissionregistrationv1.Ignore),
		"timeoutSeconds": yamldoc.Scalar(func(text string) error {
			seconds, err := strconv.ParseInt(text, 10, 32)
			if err != nil || seconds < 1 || seconds > 30 {
				return fmt.Errorf("timeoutSeconds must be a whole number from 1 to 30, not %s", yamldoc.Quote(text))
			}
			match.TimeoutSeconds = int32(seconds)
			return nil
		}),
	}.Read(node, "resources")
	match.Targets = targets(names, operations)
	return match, err
}

func targets(names []resource.Name, operations []apiserver.Operation) []Target {
	var all []Target
	add := func(target Target) {
		if !slices.ContainsFunc(all, func(t Target) bool { return t.Resource == target.Resource }) {
			all = append(all, target)
		}
	}
	for _, name := range names {
		target := Target{Resource: name, Operations: operations}
		switch {
		case operations == nil && slices.Equal(apiserver.OperationsOn(name), []apiserver.Operation{apiserver.Connect}):
			target.Operations = []apiserver.Operation{apiserver.Connect}
		case operations == nil:
			target.Operations = []apiserver.Operation{apiserver.Create, apiserver.Update}
		case name == resource.EphemeralContainers && slices.Contains(operations, apiserver.Create):
			target.Operations = []apiserver.Operation{apiserver.Update} // which is how a debug container is created
		}
		add(target)
		if unversioned, version, ok := resource.SplitVersion(name); ok {
			add(Target{Resource: unversioned, Operations: target.Operations, Version: version})
		}
	}
	// kubectl debug adds a container through an UPDATE of a subresource. Match that too, or it would
	// be a way around the rules for Pods.
	if pods := (&Match{Targets: all}); pods.Covers(resource.Pods, apiserver.Create) || pods.Covers(resource.Pods, apiserver.Update) {
		add(Target{Resource: resource.EphemeralContainers, Operations: []apiserver.Operation{apiserver.Update}})
	}
	// A Pod can be bound in two ways, with the same request.
	for _, target := range all {
		if at := slices.Index(apiserver.Bindings(), target.Resource); at >= 0 {
			add(Target{Resource: apiserver.Bindings()[1-at], Operations: target.Operations})
		}
	}
	return all
}

// checkMatchable refuses the resources that a cluster needs in order to recover.
func checkMatchable(name resource.Name) error {
	switch name.GroupResource().String() {
	case "nodes":
		return errors.New("a webhook on nodes stops them from joining and reporting while it is down")
	case "leases.coordination.k8s.io":
		return errors.New("a webhook on leases stops leader election and node heartbeats while it is down")
	case "certificatesigningrequests.certificates.k8s.io":
		return errors.New("a webhook on certificate signing requests stops nodes from joining while it is down")
	case "clusterroles.rbac.authorization.k8s.io", "clusterrolebindings.rbac.authorization.k8s.io":
		return errors.New("the API server writes cluster roles and their bindings as it starts, so a webhook on them can block an upgrade")
	}
	switch name.Group {
	case "authentication.k8s.io", "authorization.k8s.io":
		return errors.New("a webhook on token or access reviews stops authentication while it is down")
	case "admissionregistration.k8s.io":
		return errors.New("the API server never sends admission configuration to a webhook")
	}
	return nil
}

func readSelector(into *metav1.LabelSelector) yamldoc.Reader {
	readTerm := func(node *yaml.Node) error {
		var term metav1.LabelSelectorRequirement
		err := yamldoc.Fields{
			"key": yamldoc.Text(&term.Key),
			"operator": yamldoc.OneOf(&term.Operator, metav1.LabelSelectorOpIn, metav1.LabelSelectorOpNotIn,
				metav1.LabelSelectorOpExists, metav1.LabelSelectorOpDoesNotExist),
			"values": yamldoc.MayBeEmpty(yamldoc.Texts(&term.Values)),
		}.Read(node, "key", "operator")
		into.MatchExpressions = append(into.MatchExpressions, term)
		return err
	}
	readLabel := func(key, value *yaml.Node) error {
		return yamldoc.Scalar(func(text string) error {
			if into.MatchLabels == nil {
				into.MatchLabels = map[string]string{}
			}
			into.MatchLabels[key.Value] = text
			return nil
		})(value)
	}
	return func(node *yaml.Node) error {
		err := yamldoc.Fields{"matchLabels": yamldoc.Map(readLabel), "matchExpressions": yamldoc.List(readTerm)}.Read(node)
		if err != nil {
			return err
		}
		if _, err := metav1.LabelSelectorAsSelector(into); err != nil {
			return yamldoc.Errorf(node, "invalid selector: %w", err)
		}
		return nil
	}
}
