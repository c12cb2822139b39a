package certs

import (
	"context"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/go-logr/logr"
	"github.com/open-policy-agent/cert-controller/pkg/rotator"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/trust"
)

// newRotator configures cert-controller, which mints and renews. It gets no
// webhooks: it would overwrite their bundle with no overlap.
func (k *Keeper) newRotator(names []string) *rotator.CertRotator {
	return &rotator.CertRotator{
		SecretKey:              types.NamespacedName{Namespace: k.options.Namespace, Name: k.options.Secret},
		CAName:                 trust.CAName,
		CAOrganization:         "graft",
		DNSName:                names[0],
		ExtraDNSNames:          names[1:],
		ExtKeyUsages:           &[]x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		CaCertDuration:         k.options.CALifetime,
		ServerCertDuration:     k.options.CertLifetime,
		LookaheadInterval:      k.options.lookahead(),
		RotationCheckFrequency: k.options.checkInterval(),
		IsReady:                make(chan struct{}),
		// Names must be unique in a process, and the rotator may be started again.
		ControllerName: "cert-rotator-" + rand.String(5),
	}
}

// runRotator keeps the rotator running. Added to the manager directly, it would
// stop the process if the Secret vanished as it started, and its cache would
// hold up everything else for as long as it could not sync.
func (k *Keeper) runRotator(ctx context.Context) {
	var report loop.Reporter
	dir, err := makeCertDir()
	if err != nil {
		logr.FromContextOrDiscard(ctx).Error(err, "No folder is writable, so the rotator will restart every few minutes")
	}
	defer func() { _ = os.RemoveAll(dir) }()
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		hasSecret := func(context.Context) (bool, error) {
			last := k.last.Load()
			return last != nil && last.secret != nil, nil
		}
		if wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, hasSecret) == nil {
			report.Report(ctx, k.startRotator(ctx, dir))
		}
	}, time.Second)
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

func (k *Keeper) startRotator(ctx context.Context, certDir string) error {
	host, minter := &rotatorHost{Manager: k.manager, keeper: k, log: logr.FromContextOrDiscard(ctx)}, k.newRotator(k.options.Names)
	minter.CertDir = certDir
	if err := rotator.AddRotator(host, minter); err != nil {
		return fmt.Errorf("setting up the rotator: %w", err)
	}
	group, ctx := errgroup.WithContext(logr.NewContext(ctx, k.manager.GetLogger()))
	for _, runnable := range host.runnables {
		group.Go(func() error { return runnable.Start(ctx) })
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("running the rotator: %w", err)
	}
	return nil
}

// A rotatorHost is the manager that the rotator sees.
type rotatorHost struct {
	manager.Manager
	keeper    *Keeper
	log       logr.Logger
	runnables []manager.Runnable
}

func (h *rotatorHost) Add(runnable manager.Runnable) error {
	h.runnables = append(h.runnables, runnable)
	return nil
}

func (h *rotatorHost) GetClient() client.Client {
	return secretWriter{h.Manager.GetClient(), h.keeper, h.log}
}

// A secretWriter takes the rotator's writes of the Secret.
type secretWriter struct {
	client.Client
	keeper *Keeper
	log    logr.Logger
}

// Update adds the names that the rotator cannot know of before it writes. It hides
// failures, on which the rotator would stop: each restart leaves metrics behind.
func (w secretWriter) Update(ctx context.Context, object client.Object, _ ...client.UpdateOption) error {
	k := w.keeper
	secret, ok := object.(*corev1.Secret)
	if !ok {
		return fmt.Errorf("the rotator tried to write a %T", object)
	}
	old, err := k.secrets().Get(ctx, secret.Name, metav1.GetOptions{})
	if err == nil && old.ResourceVersion == secret.ResourceVersion {
		names := k.namesAfter(old, k.last.Load().names)
		if len(names) > len(k.options.Names) {
			err = k.reissue(secret, names, false, time.Now())
		}
		if err == nil {
			_, err = k.secrets().Update(ctx, secret, metav1.UpdateOptions{})
		}
	}
	// The rotator looks again at its next check, or when whoever came first sends it an event.
	if err != nil && !loop.LostRace(err) && !apierrors.IsNotFound(err) {
		w.log.Error(err, "Cannot write a new certificate; will keep trying", "secret", secret.Name)
	}
	return nil
}
