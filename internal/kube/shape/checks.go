package shape

import (
	"encoding/base64"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// These checks catch common mistakes in a policy's values, which would otherwise make the API server
// refuse every write that the policy matches. Like the validators of k8s.io/apimachinery, each returns
// a list of problems.

// A Format is a rule that a text must follow.
type Format uint8

// The formats.
const (
	AnyText Format = iota
	LabelValue
	DNSLabel
	Base64
)

func (s *Shape) checkValue(text string) []string {
	switch {
	case s.Format == LabelValue:
		return validation.IsValidLabelValue(text)
	case s.Format == DNSLabel:
		return validation.IsDNS1123Label(text)
	case s.Format == Base64:
		return checkBase64(text)
	case s.Words != nil && text != "" && !slices.Contains(s.Words, text):
		return []string{"expected " + strings.Join(s.Words, " or ")}
	default:
		return nil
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
