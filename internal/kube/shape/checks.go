package shape

import (
	"encoding/base64"
	"slices"
	"strings"
)

// These checks catch common mistakes in a policy's values, which would otherwise make the API server
// refuse every write that the policy matches. Like the validators of k8s.io/apimachinery, each returns
// a list of problems.

func checkWords(allowed []string) func(string) []string {
	if allowed == nil {
		return nil
	}
	return func(word string) []string {
		if word == "" || slices.Contains(allowed, word) {
			return nil
		}
		return []string{"expected " + strings.Join(allowed, " or ")}
	}
}

func checkResourceName(name string) []string {
	if strings.Contains(name, "/") || strings.HasPrefix(name, "hugepages-") ||
		slices.Contains([]string{"cpu", "memory", "ephemeral-storage"}, name) {
		return nil
	}
	return []string{"expected cpu, memory, ephemeral-storage, hugepages-SIZE or DOMAIN/NAME"}
}

func checkBase64(text string) []string {
	if _, err := base64.StdEncoding.DecodeString(text); err != nil {
		return []string{"expected base64"}
	}
	return nil
}
