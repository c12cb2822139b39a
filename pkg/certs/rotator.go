package certs

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"time"

	"github.com/go-logr/logr"
	"github.com/open-policy-agent/cert-controller/pkg/rotator"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/trust"
)

// newRotator configures cert-controller, which mints and renews. It gets no
// webhooks: it would overwrite their bundle with no overlap.
func (o Options) newRotator(caName string, names []string) *rotator.CertRotator {
	return &rotator.CertRotator{
		SecretKey:              types.NamespacedName{Namespace: o.Namespace, Name: o.Secret},
		CAName:                 caName,
		CAOrganization:         "graft",
		DNSName:                names[0],
		ExtraDNSNames:          names[1:],
		ExtKeyUsages:           new(o.usages()),
		CaCertDuration:         o.CALifetime,
		ServerCertDuration:     o.CertLifetime,
		LookaheadInterval:      o.lookahead(),
		RotationCheckFrequency: o.checkInterval(),
		IsReady:                make(chan struct{}),
		// Names must be unique in a process, and the rotator may be started again.
		ControllerName: "cert-rotator-" + rand.String(5),
	}
}

// keepRotatorRunning runs the rotator until ctx ends. Last gives the Keeper's latest reading.
//
// Added to the manager directly, the rotator would stop the process if the Secret
// vanished as it started, and its cache would hold up everything else for as long as it
// could not sync.
func keepRotatorRunning(ctx context.Context, mgr manager.Manager, api apiCluster, last func() *reading) {
	log := logr.FromContextOrDiscard(ctx)
	dir, err := makeCertDir()
	if err != nil {
		log.Error(err, "No folder is writable, so the rotator will restart every few minutes")
	}
	defer func() { _ = os.RemoveAll(dir) }()
	var report loop.Reporter
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		err := wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(context.Context) (hasRead bool, _ error) {
			return last() != nil && last().secret.object != nil, nil
		})
		caName := last().rotatorName()
		if err != nil || caName == "" {
			return
		}
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		go wait.UntilWithContext(ctx, func(context.Context) {
			if last().rotatorName() != caName {
				stop()
			}
		}, time.Second)
		minter := api.options.newRotator(caName, api.options.Names)
		minter.CertDir = dir
		host := &rotatorHost{Manager: mgr, writer: secretWriter{mgr.GetClient(), api, caName, last, log}}
		report.Report(ctx, host.run(ctx, minter))
	}, time.Second)
}

// rotatorName returns the CA name to run the rotator with. The rotator replaces any CA that
// it could not have made itself, so while the Secret holds such a one the name is empty,
// and the rotator must not run.
func (r *reading) rotatorName() string {
	if r == nil || r.secret.isForeign() {
		return ""
	}
	return r.caName
}

// makeCertDir makes a folder with an empty tls.crt. The rotator never reads that
// file, but stops after some minutes if it has not appeared. In a container with
// a read-only root, /dev/shm is still writable.
func makeCertDir() (dir string, err error) {
	for _, parent := range []string{os.TempDir(), "/dev/shm"} {
		if dir, err = os.MkdirTemp(parent, "graft-rotator-"); err == nil {
			return dir, os.WriteFile(filepath.Join(dir, trust.CertKey), nil, 0o600)
		}
	}
	return "", err
}

// A rotatorHost is the manager that the rotator sees. It keeps the rotator's runnables
// from the real one, and gives it a secretWriter for a client.
type rotatorHost struct {
	manager.Manager
	writer    secretWriter
	runnables []manager.Runnable
}

func (h *rotatorHost) Add(runnable manager.Runnable) error {
	h.runnables = append(h.runnables, runnable)
	return nil
}

func (h *rotatorHost) GetClient() client.Client { return h.writer }

// GetConfig narrows the rotator's cache to the one Secret that it reads. It would hold every Secret
// of the namespace, however large, such as the releases that Helm keeps there.
func (h *rotatorHost) GetConfig() *rest.Config {
	config := rest.CopyConfig(h.Manager.GetConfig())
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return oneSecret{next, h.writer.api.options.Secret} })
	return config
}

type oneSecret struct {
	next http.RoundTripper
	name string
}

func (s oneSecret) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodGet && path.Base(r.URL.Path) == "secrets" {
		r = r.Clone(r.Context())
		query := r.URL.Query()
		query.Set("fieldSelector", fields.OneTermEqualSelector("metadata.name", s.name).String())
		r.URL.RawQuery = query.Encode()
	}
	return s.next.RoundTrip(r)
}

func (h *rotatorHost) run(ctx context.Context, minter *rotator.CertRotator) error {
	if err := rotator.AddRotator(h, minter); err != nil {
		return fmt.Errorf("setting up the rotator: %w", err)
	}
	group, ctx := errgroup.WithContext(logr.NewContext(ctx, h.GetLogger()))
	for _, runnable := range h.runnables {
		group.Go(func() error { return runnable.Start(ctx) })
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("running the rotator: %w", err)
	}
	return nil
}

// A secretWriter takes the rotator's writes of the Secret.
type secretWriter struct {
	client.Client
	api    apiCluster
	caName string
	last   func() *reading
	log    logr.Logger
}

// Update logs a failure, and reports success. The rotator would stop on an error, and
// each restart of it leaves metrics behind. It tries again anyway at its next check, or
// when it sees the write of whoever came first.
func (w secretWriter) Update(ctx context.Context, object client.Object, _ ...client.UpdateOption) error {
	secret, ok := object.(*corev1.Secret)
	if !ok {
		return fmt.Errorf("the rotator tried to write a %T", object)
	}
	if err := w.update(ctx, secret); err != nil && !loop.LostRace(err) && !apierrors.IsNotFound(err) {
		w.log.Error(err, "Cannot write a new certificate; will keep trying", "secret", secret.Name)
	}
	return nil
}

// update first adds the names that the entries point to, which the rotator does not know.
func (w secretWriter) update(ctx context.Context, secret *corev1.Secret) error {
	old, err := w.api.secrets().Get(ctx, secret.Name, metav1.GetOptions{})
	if err != nil || old.ResourceVersion != secret.ResourceVersion {
		return err
	}
	found := inspectSecret(old, w.api.options.Names, w.api.options.Clock.Now())
	if found.isForeign() || cmp.Or(found.caName, w.caName) != w.caName {
		return nil // someone else's CA has just come, and this rotator is about to be stopped
	}
	if names := namesAfter(old, w.last().names); len(names) > len(w.api.options.Names) {
		if err := w.api.options.mint(secret, order{names: names, caName: w.caName}); err != nil {
			return err
		}
	}
	updateCertgenKeys(secret.Data)
	_, err = w.api.secrets().Update(ctx, secret, metav1.UpdateOptions{})
	return err
}
