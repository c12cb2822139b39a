package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"graft.sh/graft/internal/control/loop"
	"graft.sh/graft/internal/control/webhookconfig"
	"graft.sh/graft/internal/engine/policy"
	"graft.sh/graft/internal/trust"
)

// A Site is an installation of Graft, as its operator sees it.
type Site struct {
	*Cluster
	T T
	// Home is Graft's namespace, and Configurations the name of its two.
	Home, Configurations string
}

// CLI runs a command of graft against the site.
func (s *Site) CLI(args ...string) (string, error) {
	return s.Graft(s.T, append(args, "--namespace", s.Home, "--webhook-config", s.Configurations)...)
}

// AwaitStatus waits until graft status finds nothing wrong.
func (s *Site) AwaitStatus(args ...string) {
	s.T.Helper()
	Try(s.CLI(append([]string{"status", "--wait"}, args...)...)).Must(s.T)
}

// PutPolicy creates or replaces a policy ConfigMap.
func (s *Site) PutPolicy(ctx context.Context, configMap, text string) error {
	object := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: configMap, Labels: map[string]string{policy.Label: "true"}},
		Data:       map[string]string{"policy.yaml": text},
	}
	_, err := s.CoreV1().ConfigMaps(s.Home).Create(ctx, object, metav1.CreateOptions{})
	if loop.LostRace(err) {
		_, err = s.CoreV1().ConfigMaps(s.Home).Update(ctx, object, metav1.UpdateOptions{})
	}
	return err
}

// DeleteConfigMap deletes a ConfigMap in Graft's namespace.
func (s *Site) DeleteConfigMap(name string) {
	Must(s.T, s.CoreV1().ConfigMaps(s.Home).Delete(s.T.Context(), name, metav1.DeleteOptions{}))
}

// Configs returns those of the two configurations that exist.
func (s *Site) Configs() []*webhookconfig.Config {
	return Try(webhookconfig.Read(s.T.Context(), s.Cluster, webhookconfig.Pair(s.Configurations))).Must(s.T)
}

// Entries returns the mutating entries and then the validating ones.
func (s *Site) Entries() (entries []webhookconfig.Entry) {
	for _, config := range s.Configs() {
		entries = append(entries, config.Entries...)
	}
	return entries
}

// Sign gives a path a key, as only someone can who may read the configurations.
func (s *Site) Sign(path string) string {
	return webhookconfig.ReadStamp(s.Configs()[1].Annotations).Keys.Sign(path)
}

// PatchConfigs changes both configurations, as another writer might.
func (s *Site) PatchConfigs(changes func(*webhookconfig.Config) []webhookconfig.Change) error {
	for i := range s.Configs() {
		err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			config := s.Configs()[i]
			return webhookconfig.Patch(s.T.Context(), s.Cluster, config, changes(config)...)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// SetBundle overwrites the caBundle of every entry.
func (s *Site) SetBundle(bundle []byte) error {
	return s.PatchConfigs(func(config *webhookconfig.Config) (changes []webhookconfig.Change) {
		for i := range config.Entries {
			changes = append(changes, webhookconfig.Change{Path: fmt.Sprintf("/webhooks/%d/clientConfig/caBundle", i), Value: bundle})
		}
		return changes
	})
}

// AwaitClosed waits until a policy is in force, and its entries are written and fail closed.
func (s *Site) AwaitClosed(name string) {
	s.T.Helper()
	Await(s.T, "policy "+name+" to fail closed", func() error {
		state, err := s.CoreV1().ConfigMaps(s.Home).Get(s.T.Context(), "graft-state-policies", metav1.GetOptions{})
		if err != nil || !strings.Contains(state.Data["status"], "\n"+name+" ") {
			return errors.Join(err, errors.New("it is not in force"))
		}
		closed := 0
		for _, config := range s.Configs() {
			stamp := cmp.Or(webhookconfig.ReadStamp(config.Annotations), &webhookconfig.Stamp{})
			for _, entry := range config.Entries {
				route, _ := policy.ParseRoute(webhookconfig.Path(entry))
				shouldClose := route.Silence == policy.Refuses || webhookconfig.Path(entry) == policy.ProbePath
				isHeldBack := shouldClose && !webhookconfig.FailsClosed(&entry)
				// Release 0.2.0 has no generation, and names the policy in the path.
				if isHeldBack || (stamp.Generation != 0 && strconv.Itoa(stamp.Generation) != cmp.Or(state.Data["generation"], "1")) {
					return fmt.Errorf("entry %s is not as it will be", entry.Name)
				}
				mayCall := route.Silence != "" || strings.Contains(webhookconfig.Path(entry)+"/", "/"+name+"/")
				if mayCall && webhookconfig.FailsClosed(&entry) {
					closed++
				}
			}
		}
		return Expect(closed > 0, "no entry does")
	})
}

// Secret returns the Secret that holds the certificates.
func (s *Site) Secret() (*corev1.Secret, error) {
	return s.CoreV1().Secrets(s.Home).Get(s.T.Context(), "graft-tls", metav1.GetOptions{})
}

// EditSecret changes the Secret's data, creating it if need be.
func (s *Site) EditSecret(edit func(data map[string][]byte)) {
	secrets := s.CoreV1().Secrets(s.Home)
	Must(s.T, retry.OnError(retry.DefaultBackoff, loop.LostRace, func() error {
		secret, err := s.Secret()
		if secret.Data == nil {
			secret.Data = map[string][]byte{}
		}
		edit(secret.Data)
		if err != nil {
			secret.Name = "graft-tls"
			_, err = secrets.Create(s.T.Context(), secret, metav1.CreateOptions{})
		} else {
			_, err = secrets.Update(s.T.Context(), secret, metav1.UpdateOptions{})
		}
		return err
	}))
}

// ReplaceSecret gives the Secret other data.
func (s *Site) ReplaceSecret(with map[string][]byte) {
	s.EditSecret(func(data map[string][]byte) {
		clear(data)
		maps.Copy(data, with)
	})
}

// SecretFaults are the ways in which a Secret comes to harm. Each costs its CA.
func (s *Site) SecretFaults() map[string]func() {
	return map[string]func(){
		"deleted": func() {
			Must(s.T, client.IgnoreNotFound(s.CoreV1().Secrets(s.Home).Delete(s.T.Context(), "graft-tls", metav1.DeleteOptions{})))
		},
		"emptied":        func() { s.ReplaceSecret(nil) },
		"without CA key": func() { s.EditSecret(func(data map[string][]byte) { delete(data, trust.CAKeyKey) }) },
		"corrupt CA":     func() { s.EditSecret(func(data map[string][]byte) { data[trust.CACertKey] = []byte("garbage") }) },
	}
}

// Pair returns the Secret's pair, if it is fit to serve.
func (s *Site) Pair() (*trust.Pair, error) {
	secret, err := s.Secret()
	if err != nil {
		return nil, err
	}
	return trust.ParsePair(secret.Data, time.Now())
}

// AwaitNewCA waits for the Secret to hold a pair under a CA other than old.
func (s *Site) AwaitNewCA(old string) (pair *trust.Pair) {
	s.T.Helper()
	Await(s.T, "a new CA", func() (err error) {
		if pair, err = s.Pair(); err != nil {
			return err
		}
		return Expect(pair.CA.Fingerprint != old, "the CA is unchanged")
	})
	return pair
}

// OneCA returns an error unless every entry trusts the Secret's CA and no other.
func (s *Site) OneCA() error {
	pair, err := s.Pair()
	if err != nil {
		return err
	}
	entries := s.Entries()
	for _, entry := range entries {
		if string(entry.ClientConfig.CABundle) != pair.CA.PEM {
			count := len(trust.ParseBundle(entry.ClientConfig.CABundle))
			return fmt.Errorf("the bundle of %s is not the Secret's CA alone; it has %d", entry.Name, count)
		}
	}
	return Expect(len(entries) > 0, "there are no entries")
}

// Events returns the reasons and notes of the Events in Graft's namespace.
func (s *Site) Events() string {
	var text strings.Builder
	for _, event := range Try(s.EventsV1().Events(s.Home).List(s.T.Context(), metav1.ListOptions{})).Must(s.T).Items {
		fmt.Fprintf(&text, "%s: %s\n", event.Reason, event.Note)
	}
	return text.String()
}

// LabelPolicy returns a policy that sets the label "grafted" on a namespace's Pods.
func LabelPolicy(name, namespace, value string) string {
	return fmt.Sprintf(`apiVersion: graft.sh/v1
kind: Policy
name: %s
match:
- resources: [pods]
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %s}}
rules:
- name: label
  set: {metadata: {labels: {grafted: %q}}}
`, name, namespace, value)
}
