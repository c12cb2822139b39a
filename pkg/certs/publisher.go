package certs

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"

	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/control/target"
	"graft.sh/graft/internal/control/watch"
	"graft.sh/graft/internal/trust"
)

// publishedKey is the annotation that holds the fingerprint of the leaf that Graft last saw to. Another leaf is another writer's.
const publishedKey = "graft.sh/published"

// A Publication says for whom a [Publisher] works.
type Publication struct {
	// Namespace holds the Service, and the Secret that its Pods mount.
	Namespace, Secret string
	// Owner is given the Keeper's own Secret and state, so that they go when it does.
	Owner metav1.OwnerReference
	// Minting is held while keys are made, so that many Publishers take up one core.
	Minting *sync.Mutex
}

// A Publisher is a Keeper for Pods that know nothing of it. To serve a leaf, it writes it to their Secret.
// It is for graft serve. Other programs have no use for it.
type Publisher struct {
	Publication
	keeper  *Keeper
	private privateCluster
	steps   *loop.Loop
	// published is the Pods' Secret, as the present step knows it. It belongs to the loop.
	published storedSecret
	// contested is set once another writer has replaced a leaf, until one of Graft's own is published.
	contested atomic.Bool
	seen      atomic.Pointer[survey]
}

// NewPublisher returns one that has yet to be run. The options name Graft's namespace, and the Keeper's own Secret and state there.
func NewPublisher(client kubernetes.Interface, targets metadata.Interface, options Options, to Publication) *Publisher {
	options.Names = []string{options.Service + "." + to.Namespace + ".svc"}
	o := options.WithDefaults()
	p := &Publisher{Publication: to, private: privateCluster{apiCluster{o, client}, to}, steps: loop.New()}
	p.keeper = newKeeper(o, p.private, podPeers{p}, p.steps.Poke)
	p.keeper.description = nil
	p.keeper.handOver = func(ctx context.Context, r *reading) error { return p.publish(ctx, r.secret, r.view.Ledger) }
	p.keeper.watches = watch.Group{watch.Signal(client.CoreV1().Secrets(to.Namespace), watch.Options{
		What: fmt.Sprintf("Secret %s/%s", to.Namespace, to.Secret), Name: to.Secret, Changed: p.steps.Poke,
	})}
	p.keeper.targetWatches = target.Watch(targets, p.keeper.targets, p.steps.Poke)
	p.keeper.failure.Store(new(fmt.Errorf("%w to start", loop.ErrNotYet)))
	p.seen.Store(&survey{})
	return p
}

// Poke must be called when the Keeper's own Secret or state has changed. Many Publishers share the watches for that.
func (p *Publisher) Poke() { p.steps.Poke() }

// Run works until ctx ends.
func (p *Publisher) Run(ctx context.Context) { p.keeper.watchAndStep(ctx, p.steps, p.due, p.sync) }

func (p *Publisher) due() bool {
	k := p.keeper
	r := k.last.Load()
	return k.due() || p.shouldSurvey() || (r != nil && k.shouldSwitch(r, k.serving.Load(), k.options.Clock.Now()))
}

// sync reads each Secret before the one that it may be overwritten from: the Keeper's own, which may adopt the Pods' leaf, then
// the Pods', then its own again. So if another replica has got further meanwhile, the write fails.
func (p *Publisher) sync(ctx context.Context) error {
	k, theirs := p.keeper, p.private.apiCluster
	theirs.options.Namespace, theirs.options.Secret = p.Namespace, p.Secret
	own, err := p.private.readSecret(ctx)
	if err != nil {
		return err
	}
	if p.published, err = theirs.readSecret(ctx); err != nil {
		return err
	}
	k.serving.Store(p.published.pair)
	if err := p.adopt(ctx, own); err != nil {
		return err
	}
	var surveyErr error
	if p.published.pair == nil || p.shouldSurvey() {
		_, surveyErr = p.survey(ctx)
	}
	err = k.sync(ctx)
	if r := k.last.Load(); r != nil && p.published.pair != nil && r.view.Ledger.Find(p.published.pair.CA.Fingerprint) != nil {
		err = errors.Join(err, p.publish(ctx, p.published, r.view.Ledger))
	}
	return errors.Join(err, surveyErr, refusal(k.watches.Err()))
}

// refusal keeps an error only if it is the lack of a permission.
func refusal(err error) error {
	if apierrors.IsForbidden(err) {
		return err
	}
	return nil
}

// adopt takes over a leaf that someone else has given the Pods. So Graft follows a cert-manager that is still at work,
// and does not fight it.
func (p *Publisher) adopt(ctx context.Context, own storedSecret) error {
	theirs := p.published
	if theirs.pair == nil {
		return nil
	}
	marked := theirs.object.Annotations[publishedKey]
	if own.object != nil && (marked == theirs.pair.Fingerprint || (own.pair != nil && own.pair.SameAs(&theirs.pair.Leaf))) {
		return nil
	}
	if _, ledger, err := p.private.readLedger(ctx); err != nil || ledger.IsRevoked(theirs.pair.CA.Fingerprint) {
		return err
	}
	secret := p.private.successorOf(own.object)
	secret.Data = keysOf(theirs, []byte(theirs.pair.CA.PEM))
	if err := p.private.writeSecret(ctx, secret); err != nil {
		return fmt.Errorf("writing Secret %q: %w", secret.Name, err)
	}
	if marked != "" && marked != theirs.pair.Fingerprint {
		p.contested.Store(true)
		p.keeper.report(ctx, &reading{secret: own}, corev1.EventTypeWarning, "OtherIssuer", "%s", p.otherIssuer())
	}
	return nil
}

func (p *Publisher) otherIssuer() string {
	const text = "someone else, such as cert-manager, has written a certificate to Secret %s/%s; Graft follows it"
	return fmt.Sprintf(text, p.Namespace, p.Secret)
}

func keysOf(from storedSecret, bundle []byte) map[string][]byte {
	data := trust.StandardKeys(from.object.Data)
	return map[string][]byte{trust.CertKey: data[trust.CertKey], trust.KeyKey: data[trust.KeyKey], trust.CACertKey: bundle}
}

// publish gives the Pods' Secret a leaf and the whole bundle, unless it has those.
func (p *Publisher) publish(ctx context.Context, from storedSecret, ledger *trust.Ledger) (err error) {
	k, secrets := p.keeper, p.private.client.CoreV1().Secrets(p.Namespace)
	data, mark := keysOf(from, ledger.Bundle()), map[string]string{publishedKey: from.pair.Fingerprint}
	stored := cmp.Or(p.published.object, &corev1.Secret{})
	secret := stored.DeepCopy()
	secret.Data, secret.Annotations = merged(secret.Data, data), merged(secret.Annotations, mark)
	updateCertgenKeys(secret.Data)
	if maps.EqualFunc(secret.Data, stored.Data, bytes.Equal) && maps.Equal(secret.Annotations, stored.Annotations) {
		return nil
	}
	now := k.options.Clock.Now()
	if k.repairs.TokensAt(now) < 1 {
		return fmt.Errorf("another writer keeps changing Secret %s/%s; find it in managedFields, and stop it", p.Namespace, p.Secret)
	}
	if p.published.object == nil { // RBAC can limit an apply to a name, and a POST it cannot
		wanted := applycorev1.Secret(p.Secret, p.Namespace).WithType(corev1.SecretTypeTLS).WithData(data).WithAnnotations(mark)
		secret, err = secrets.Apply(ctx, wanted, metav1.ApplyOptions{FieldManager: "graft"})
	} else {
		secret, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("writing Secret %s/%s: %w", p.Namespace, p.Secret, err)
	}
	k.repairs.AllowN(now, 1)
	p.published = inspectSecret(secret, k.options.Names, now)
	if !from.isForeign() {
		p.contested.Store(false)
	}
	return nil
}

func merged[V string | []byte](base, over map[string]V) map[string]V {
	all := map[string]V{}
	maps.Copy(all, base)
	maps.Copy(all, over)
	return all
}

// privateCluster is the cluster as a Publisher's Keeper sees it.
type privateCluster struct {
	apiCluster
	to Publication
}

func (c privateCluster) readTarget(ctx context.Context, ref target.Ref) (*target.Target, error) {
	t, err := c.apiCluster.readTarget(ctx, ref)
	if t == nil {
		return nil, err
	}
	return t.For(c.to.Namespace, c.options.Service), nil
}

func (c privateCluster) writeLedger(ctx context.Context, over *corev1.ConfigMap, ledger *trust.Ledger) error {
	owned := over.DeepCopy()
	owned.OwnerReferences = []metav1.OwnerReference{c.to.Owner}
	return c.apiCluster.writeLedger(ctx, owned, ledger)
}

func (c privateCluster) writeSecret(ctx context.Context, secret *corev1.Secret) error {
	secret.OwnerReferences = []metav1.OwnerReference{c.to.Owner}
	return c.apiCluster.writeSecret(ctx, secret)
}

// reissue takes the names from the Service alone, and none from the leaf before, which the Pods' owner may have chosen.
func (c privateCluster) reissue(ctx context.Context, over *corev1.Secret, wanted order) error {
	c.to.Minting.Lock()
	defer c.to.Minting.Unlock()
	// After a wait, another replica has often done it.
	if latest, err := c.readSecret(ctx); err != nil || latest.version() != (storedSecret{object: over}).version() {
		return cmp.Or(err, error(apierrors.NewConflict(corev1.Resource("secrets"), c.options.Secret, errors.New("it has changed"))))
	}
	service, full := c.options.Service, c.options.Names[0]
	wanted.names = []string{full, full + ".cluster.local", service + "." + c.to.Namespace, service}
	secret := c.successorOf(over)
	if err := c.options.mint(secret, wanted); err != nil {
		return err
	}
	return c.writeSecret(ctx, secret)
}
