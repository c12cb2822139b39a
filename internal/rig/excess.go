package rig

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	utilrand "k8s.io/apimachinery/pkg/util/rand"
)

// These make policy files that are too much, each in another way. None matches an object of a test.

func numbered(count int, format string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func idlePolicy(name, rules string) string {
	return "---\napiVersion: graft.sh/v1\nkind: Policy\nname: " + name +
		"\nmatch: [{resources: [pods], namespaceSelector: {matchLabels: {selects: nothing}}}]\nrules:\n" + rules + "\n"
}

// ManyPolicies each set one label, and need an entry of their own.
func ManyPolicies(count int) string {
	policy := idlePolicy("many-%[1]d", "- {name: r, set: {metadata: {labels: {a: b}}}}")
	return numbered(count, strings.Replace(policy, "selects", "selects-%[1]d", 1))
}

// RealPolicies each mutate and require, with so many expressions.
func RealPolicies(prefix string, count, expressions int) string {
	rules := numbered(expressions, "- {name: r%d, each: containers, require: \"!container.image.endsWith(':%[1]d')\"}\n")
	return numbered(count, idlePolicy(prefix+"-%d", rules+"- {name: label, set: {metadata: {labels: {a: b}}}}"))
}

// ManyAliases repeats a string of 100 KB.
func ManyAliases(count int) string {
	args := "&a " + strings.Repeat("x", 100_000) + strings.Repeat(",*a", count)
	return idlePolicy("aliases", "- {name: r, each: containers, set: {args: ["+args+"]}}")
}

// ManyMergedKeys has them all under one "<<".
func ManyMergedKeys(count int) string {
	var keys strings.Builder
	for i := range count {
		keys.WriteString(strconv.FormatInt(int64(i), 36) + ": b,") // short, so that 120,000 fit in a ConfigMap
	}
	return idlePolicy("merged", "- {name: r, set: {metadata: {labels: {<<: {"+keys.String()+"}}}}}")
}

// ManyLookups names resources that do not exist.
func ManyLookups(count int) string {
	return idlePolicy("lookups", "- {name: r, require: 'true'}") + "lookups: [" + numbered(count, "w%ds.absent.example,") + "]\n"
}

// NoisyPolicy has a comment that cannot be compressed.
func NoisyPolicy(name string, bytes int) string {
	noise := make([]byte, bytes*3/4)
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(name))).Read(noise) // it never fails
	return idlePolicy(name, "- {name: r, set: {}}") + "# " + base64.StdEncoding.EncodeToString(noise) + "\n"
}

// Churn makes policies that fail closed for a namespace's Pods, and deletes each a moment later.
func (s *Site) Churn(namespace string, count int, life time.Duration) {
	for range count {
		name := "brief-" + utilrand.String(5)
		Must(s.T, s.PutPolicy(s.T.Context(), name, strings.Replace(LabelPolicy(name, namespace, "yes"), "grafted", "brief", 1)))
		time.Sleep(life)
		s.DeleteConfigMap(name)
	}
}
