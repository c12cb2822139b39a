package webhookconfig

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
)

// Kubernetes does not authenticate itself to a webhook. So each path ends in a key, which only those know who may
// read the configuration: /key-EPOCH-MAC. The MAC covers the rest of the path, so a key that leaks opens one entry.
const keyPrefix = "/key-"

// Keys make and check the keys of one configuration.
type Keys struct {
	Secret string `json:"secret"`
	// Epoch is that of the present keys. It is about the Unix time at which they were made.
	Epoch int64 `json:"epoch"`
	// The keys before Shown may have been seen by others, and those before Oldest are dead. A path with no key has epoch 0.
	Shown  int64 `json:"shown"`
	Oldest int64 `json:"oldest"`
}

// CutKey splits a path. The key may be empty.
func CutKey(path string) (rest, key string) {
	if at := strings.LastIndex(path, keyPrefix); at >= 0 && keyPattern.FindString(path[at:]) == path[at:] {
		return path[:at], path[at:]
	}
	return path, ""
}

// Sign returns a path with its present key.
func (k Keys) Sign(path string) string { return path + k.keyOf(path, k.Epoch) }

func (k Keys) keyOf(path string, epoch int64) string {
	mac := hmac.New(sha256.New, []byte(k.Secret))
	_, _ = fmt.Fprintf(mac, "%d %s", epoch, path) // a hash never fails to write
	return fmt.Sprintf("%s%d-%x", keyPrefix, epoch, mac.Sum(nil)[:16])
}

// Opens reports whether a path has a key that lives. That may be of a later epoch than these Keys know.
func (k Keys) Opens(path string) bool {
	rest, key := CutKey(path)
	// While a path needs no key, any will do. It may be of a secret that a rollback has erased.
	if key == "" || k.Oldest == 0 {
		return k.Oldest == 0
	}
	digits, _, _ := strings.Cut(key[len(keyPrefix):], "-")
	epoch, err := strconv.ParseInt(digits, 10, 64)
	return err == nil && k.Secret != "" && epoch >= k.Oldest && hmac.Equal([]byte(key), []byte(k.keyOf(rest, epoch)))
}

var keyPattern = regexp.MustCompile(keyPrefix + `\d+-[0-9a-f]{32}`)

// HideKeys wraps a client's transport. When a call to Graft fails, the API server's error quotes the URL, and
// that error may go on to a log, an Event or a report.
func HideKeys(next http.RoundTripper) http.RoundTripper { return keyHider{next} }

type keyHider struct{ next http.RoundTripper }

func (h keyHider) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := h.next.RoundTrip(request)
	if err != nil || response.StatusCode < http.StatusBadRequest {
		return response, err
	}
	defer func(body io.Closer) { _ = body.Close() }(response.Body)
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, err
	}
	// The length stays the same, since the body may be protobuf.
	hide := func(key []byte) []byte {
		return append([]byte(keyPrefix), bytes.Repeat([]byte("*"), len(key)-len(keyPrefix))...)
	}
	response.Body = io.NopCloser(bytes.NewReader(keyPattern.ReplaceAllFunc(body, hide)))
	return response, nil
}
