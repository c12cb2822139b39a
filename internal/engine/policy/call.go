package policy

import (
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"time"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"graft.sh/graft/internal/yamldoc"
)

// A Question is one use of a [Call].
type Question struct {
	Body   []byte
	DryRun bool
	// ReviewSize is the size in bytes of the AdmissionReview that is held while the call is made.
	ReviewSize int
}

// A Call is an outside endpoint that expressions may POST to.
type Call struct {
	Name, URL string
	// CABundle is PEM. Without it the system's roots are trusted.
	CABundle string
	// TokenSecret names the Secret that holds the bearer token, if any.
	TokenSecret       string
	Timeout, CacheFor time.Duration
}

func readCall(key, node *yaml.Node) (*Call, error) {
	call := &Call{Timeout: 2 * time.Second}
	if err := ReadName(&call.Name)(key); err != nil {
		return nil, err
	}
	return call, yamldoc.Fields{
		"url": yamldoc.Scalar(func(text string) error {
			if u, err := url.Parse(text); err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil {
				return errors.New("url must be https://host/path, with no user or password")
			}
			call.URL = text
			return nil
		}),
		"caBundle": yamldoc.Scalar(func(text string) error {
			if decoded, err := base64.StdEncoding.DecodeString(text); err == nil {
				text = string(decoded)
			}
			if !x509.NewCertPool().AppendCertsFromPEM([]byte(text)) {
				return errors.New("caBundle holds no certificate; give PEM, as it is or in base64")
			}
			call.CABundle = text
			return nil
		}),
		"tokenSecret": yamldoc.Scalar(func(text string) error {
			if len(validation.IsDNS1123Subdomain(text)) > 0 {
				return fmt.Errorf("tokenSecret %s is not the name of a Secret", yamldoc.Quote(text))
			}
			call.TokenSecret = text
			return nil
		}),
		"timeout":  readDuration(&call.Timeout, time.Millisecond, 30*time.Second),
		"cacheFor": readDuration(&call.CacheFor, 0, 24*time.Hour),
	}.Read(node, "url")
}

func readDuration(into *time.Duration, least, most time.Duration) yamldoc.Reader {
	return yamldoc.Scalar(func(text string) (err error) {
		*into, err = time.ParseDuration(text)
		if err != nil || *into < least || *into > most {
			return fmt.Errorf("expected a duration from %s to %s, with its unit, not %s", least, most, yamldoc.Quote(text))
		}
		return nil
	})
}
