package images

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"golang.org/x/sync/errgroup"
)

var (
	// errMissing means that a registry has answered that it does not have an image.
	errMissing = errors.New("missing")
	// errRefused may mean the same: many registries do not tell which repositories exist.
	errRefused = errors.New("the repository is absent, or you must log in with docker login or crane auth login")
)

// A Registry asks registries about images, with the credentials that Docker would use.
type Registry struct {
	puller *remote.Puller
	// Platforms are those that an image must be for, as far as its Pods can run there.
	Platforms []v1.Platform
	// Progress is told of each answer. One goroutine calls it at a time.
	Progress func(done, all int, image string, err error)
}

// NewRegistry returns one that trusts the system's CAs, and those in a PEM file if that is given.
func NewRegistry(caFile string) (*Registry, error) {
	roots, err := x509.SystemCertPool()
	if err != nil {
		return nil, err
	}
	if caFile != "" {
		text, err := os.ReadFile(caFile)
		if err != nil {
			return nil, err
		}
		if !roots.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("%s holds no PEM certificate", caFile)
		}
	}
	connections := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: roots}}
	puller, err := remote.NewPuller(remote.WithAuthFromKeychain(authn.DefaultKeychain), remote.WithTransport(connections))
	return &Registry{puller: puller}, err
}

// An answer is an image's digest, or why there is none.
type answer struct {
	digest string
	err    error
}

// ask returns an answer for the destination of each of some images.
func (r *Registry) ask(ctx context.Context, images []Image) []answer {
	const atOnce = 8
	answers, done := make([]answer, len(images)), 0
	var asking errgroup.Group
	var reporting sync.Mutex
	asking.SetLimit(atOnce)
	for i, image := range images {
		asking.Go(func() error {
			answers[i].digest, answers[i].err = r.digest(ctx, image)
			reporting.Lock()
			defer reporting.Unlock()
			done++
			r.Progress(done, len(images), image.Destination, answers[i].err)
			return nil
		})
	}
	_ = asking.Wait() // none of them fails
	return answers
}

func (r *Registry) digest(ctx context.Context, image Image) (string, error) {
	reference, err := name.ParseReference(image.Destination)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	// Unlike HEAD, GET has a body that says why it was refused.
	manifest, err := r.puller.Get(ctx, reference)
	refusal, refused := errors.AsType[*transport.Error](err)
	switch {
	case err == nil:
		return manifest.Digest.String(), r.checkPlatforms(ctx, reference, manifest, image)
	case refused && refusal.StatusCode == http.StatusNotFound:
		return "", errMissing
	case refused && (refusal.StatusCode == http.StatusUnauthorized || refusal.StatusCode == http.StatusForbidden):
		return "", fmt.Errorf("%s refuses access (HTTP %d): %w", reference.Context().RegistryStr(), refusal.StatusCode, errRefused)
	case strings.Contains(err.Error(), "certificate signed by unknown authority"):
		return "", fmt.Errorf("the CA of %s is not trusted; give it with --ca-file", reference.Context().RegistryStr())
	default:
		return "", err
	}
}

// Missing returns the images that the mirror does not have, and counts those that it could not be asked about.
func (r *Registry) Missing(ctx context.Context, images []Image) (missing []Image, unknown int) {
	for i, answer := range r.ask(ctx, images) {
		if errors.Is(answer.err, errMissing) || errors.Is(answer.err, errRefused) {
			missing = append(missing, images[i])
		} else if answer.err != nil {
			unknown++
		}
	}
	return missing, unknown
}

// Lock returns the digest that the mirror has for each image that can be pinned, and counts the others that
// it should have. An image that is pinned already keeps its digest.
func (r *Registry) Lock(ctx context.Context, images []Image) (pins map[string]string, unknown int) {
	images = slices.DeleteFunc(slices.Clone(images), func(image Image) bool { return image.Unpinned == "" })
	pins = map[string]string{}
	for i, answer := range r.ask(ctx, images) {
		if answer.err != nil {
			unknown++
		} else {
			pins[images[i].Unpinned] = answer.digest
		}
	}
	return pins, unknown
}
