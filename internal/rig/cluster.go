package rig

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
)

// A Cluster is an administrator's access to an API server.
type Cluster struct {
	kubernetes.Interface
	Objects client.Client
	Config  *rest.Config
	// Kubeconfig is a file, and Binary is graft.
	Kubeconfig, Binary string
}

// StartCluster starts etcd and kube-apiserver. Binary is graft, and flags are name=value.
func StartCluster(t T, binary string, flags ...string) *Cluster {
	assets := strings.TrimSpace(Try(Run(t, Path(t, "hack/control-plane.sh"))).Must(t))
	env := &envtest.Environment{
		BinaryAssetsDirectory: assets, UseExistingCluster: new(false),
		ControlPlaneStartTimeout: time.Minute, ControlPlaneStopTimeout: time.Minute,
	}
	args := env.ControlPlane.GetAPIServer().Configure().Disable("disable-admission-plugins").Set("service-cluster-ip-range", "10.0.0.0/16")
	for _, flag := range flags {
		name, value, _ := strings.Cut(flag, "=")
		args.Append(name, value)
	}
	logf.SetLogger(logr.Discard())
	config := Try(env.Start()).Must(t)
	t.Cleanup(func() { Must(t, env.Stop()) })
	return Connect(t, binary, config, TempFile(t, "kubeconfig", string(env.KubeConfig)))
}

// Connect connects to a cluster that is running.
func Connect(t T, binary string, config *rest.Config, kubeconfig string) *Cluster {
	logf.SetLogger(logr.Discard())
	config.QPS, config.WarningHandlerWithContext = -1, warningCollector{}
	return &Cluster{
		Interface: Try(kubernetes.NewForConfig(config)).Must(t),
		Objects:   Try(client.New(config, client.Options{})).Must(t),
		Config:    config, Kubeconfig: kubeconfig, Binary: binary,
	}
}

// Graft runs the CLI as the administrator.
func (c *Cluster) Graft(t T, args ...string) (string, error) {
	return Run(t, c.Binary, append(args, "--kubeconfig", c.Kubeconfig)...)
}

type (
	warningsKey      struct{}
	warningCollector struct{}
)

// CollectWarnings returns a context whose requests put their warnings in the list.
func CollectWarnings(ctx context.Context, into *[]string) context.Context {
	return context.WithValue(ctx, warningsKey{}, into)
}

func (warningCollector) HandleWarningHeaderWithContext(ctx context.Context, _ int, _, text string) {
	if into, ok := ctx.Value(warningsKey{}).(*[]string); ok {
		*into = append(*into, text)
	}
}

var kustomizing sync.Mutex // kustomize keeps its schema in a global

// Kustomize renders a folder of the repository.
func Kustomize(t T, dir string) string {
	kustomizing.Lock()
	defer kustomizing.Unlock()
	options := krusty.MakeDefaultOptions()
	options.Reorder = krusty.ReorderOptionUnspecified
	resources := Try(krusty.MakeKustomizer(options).Run(filesys.MakeFsOnDisk(), Path(t, dir))).Must(t)
	return string(Try(resources.AsYaml()).Must(t))
}

// Parse reads the objects of a manifest.
func Parse(t T, manifest string) (objects []*unstructured.Unstructured) {
	t.Helper()
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifest)); ; {
		object := &unstructured.Unstructured{}
		err := decoder.Decode(object)
		if errors.Is(err, io.EOF) {
			return objects
		}
		Must(t, err)
		if len(object.Object) > 0 {
			objects = append(objects, object)
		}
	}
}

// Apply applies objects on the server's side, and fails on a conflict.
func (c *Cluster) Apply(ctx context.Context, objects ...*unstructured.Unstructured) error {
	for _, object := range objects {
		if err := c.Objects.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("installer")); err != nil {
			return fmt.Errorf("applying %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	return nil
}

// MustApply applies a manifest, waiting for kinds that are being installed.
func (c *Cluster) MustApply(t T, manifest string) []*unstructured.Unstructured {
	t.Helper()
	objects := Parse(t, manifest)
	for _, object := range objects {
		Await(t, "the kind "+object.GetKind(), func() error {
			err := c.Apply(t.Context(), object)
			if !meta.IsNoMatchError(err) && !apierrors.IsNotFound(err) {
				Must(t, err)
			}
			return err
		})
	}
	return objects
}

// Namespace makes a namespace that can take Pods. Its name starts with prefix.
func (c *Cluster) Namespace(t T, prefix string, labels map[string]string) string {
	name := prefix + "-" + rand.String(5)
	c.EnsureNamespace(t, name, labels)
	return name
}

// EnsureNamespace makes a namespace and its default service account, if need be.
func (c *Cluster) EnsureNamespace(t T, name string, labels map[string]string) {
	for _, object := range []client.Object{
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}},
		&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: name, Name: "default"}},
	} {
		Must(t, client.IgnoreAlreadyExists(c.Objects.Create(t.Context(), object)))
	}
}

// GrantPluginRights gives a namespace the service account "plugin", which may list nodes as a network plugin's does.
func (c *Cluster) GrantPluginRights(t T, namespace string) {
	c.MustApply(t, fmt.Sprintf(`{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: %s, name: plugin}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: plugin-%[1]s},
  roleRef: {kind: ClusterRole, name: "system:node-proxier"},
  subjects: [{kind: ServiceAccount, namespace: %[1]s, name: plugin}]}`, namespace))
}

// DryRun are the options of a write that stores nothing.
var DryRun = metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}

// NewPod returns a small Pod.
func NewPod() *corev1.Pod {
	return &corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{GenerateName: "load-"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "registry.example/app:1.0"}}},
	}
}

// Admit creates a Pod as a dry run. It gives [ErrUnmutated] if the Pod comes
// back without the label.
func (c *Cluster) Admit(ctx context.Context, namespace, label string) error {
	pod, err := c.CoreV1().Pods(namespace).Create(ctx, NewPod(), DryRun)
	if err == nil && pod.Labels[label] == "" {
		return ErrUnmutated
	}
	return err
}
