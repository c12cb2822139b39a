// Package rights notices when a replica has lost a permission. Its watches go on for a while after that, and so hide it.
package rights

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/client-go/rest"

	"graft.sh/graft/internal/kube/resource"
)

// interval paces the questions while the API server refuses requests. In health none is asked.
const interval = 10 * time.Second

// A Right is one verb on some objects.
type Right struct {
	Verb string
	resource.Selection
}

// To returns the rights to some objects.
func To(objects resource.Selection, verbs ...string) (all []Right) {
	for _, verb := range verbs {
		all = append(all, Right{verb, objects})
	}
	return all
}

// IsDenied asks the API server about the client's own account.
func (r Right) IsDenied(ctx context.Context, client authorizationclient.SelfSubjectAccessReviewInterface) (bool, error) {
	review, err := client.Create(ctx, &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: r.Verb, Group: r.Resource.Group, Resource: r.Resource.Resource, Namespace: r.Namespace, Name: r.Name,
		},
	}}, metav1.CreateOptions{})
	return err == nil && !review.Status.Allowed, err
}

// A Monitor knows which of some rights a replica lacks.
type Monitor struct {
	needed  []Right
	client  authorizationclient.SelfSubjectAccessReviewInterface
	refused atomic.Bool
	missing atomic.Pointer[[]Right]
}

// New returns a Monitor that has yet to be run.
func New(config *rest.Config, needed []Right) (*Monitor, error) {
	client, err := authorizationclient.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	m := &Monitor{needed: needed, client: client.SelfSubjectAccessReviews()}
	m.missing.Store(&[]Right{})
	return m, nil
}

// Notice wraps the transport of the replica's clients. A refusal there brings a check.
func (m *Monitor) Notice(next http.RoundTripper) http.RoundTripper { return noticing{next, &m.refused} }

type noticing struct {
	next    http.RoundTripper
	refused *atomic.Bool
}

func (n noticing) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := n.next.RoundTrip(request)
	if err == nil && (response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden) {
		n.refused.Store(true)
	}
	return response, err
}

// Run checks after each refusal, and then until nothing is missing.
func (m *Monitor) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if m.refused.Swap(false) || len(*m.missing.Load()) > 0 {
			ctx, cancel := context.WithTimeout(ctx, interval)
			defer cancel()
			if _, err := m.Check(ctx); err != nil {
				m.refused.Store(true) // to ask again
			}
		}
	}, interval)
}

// Check asks for each right, and says what is wrong. It fails if the API server does not answer.
func (m *Monitor) Check(ctx context.Context) (lacks []string, _ error) {
	denied := make([]bool, len(m.needed))
	var questions errgroup.Group
	for i, right := range m.needed {
		questions.Go(func() (err error) {
			denied[i], err = right.IsDenied(ctx, m.client)
			return err
		})
	}
	if err := questions.Wait(); apierrors.IsUnauthorized(err) {
		m.missing.Store(&m.needed)
		return []string{"the API server no longer accepts its token, as after its service account is made anew; restart its Pods"}, nil
	} else if err != nil {
		return nil, err
	}
	var missing []Right
	var verbs []string
	for i, right := range m.needed {
		if denied[i] {
			missing, verbs = append(missing, right), append(verbs, right.Verb)
		}
		if isLast := i == len(m.needed)-1 || m.needed[i+1].Selection != right.Selection; isLast && verbs != nil {
			lacks, verbs = append(lacks, fmt.Sprintf("it may not %s %s", strings.Join(verbs, ", "), right.Selection)), nil
		}
	}
	m.missing.Store(&missing)
	return lacks, nil
}

// Collector gives a metric for each right that is missing.
func (m *Monitor) Collector() prometheus.Collector {
	const help = "How many of the permissions that this replica needs for a resource it lacks."
	desc := prometheus.NewDesc("graft_permissions_missing", help, []string{"resource"}, nil)
	return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		counts := map[resource.Name]float64{}
		for _, right := range m.needed {
			counts[right.Resource] = 0
		}
		for _, right := range *m.missing.Load() {
			counts[right.Resource]++
		}
		for of, count := range counts {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, count, of.String())
		}
	})
}
