package webhookconfig

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestAKeyOpensOnePathWhileItsEpochLives(t *testing.T) {
	at := func(epoch int64) Keys { return Keys{Secret: "s", Epoch: epoch} }
	keys, good := Keys{Secret: "s", Epoch: 7, Shown: 5, Oldest: 5}, at(7).Sign("/a")
	for path, want := range map[string]bool{
		good: true, at(5).Sign("/a"): true, at(99).Sign("/a"): true,
		at(4).Sign("/a"): false, "/a": false, good + "/": false, good[:len(good)-1]: false,
		strings.Replace(good, "/a", "/b", 1): false, strings.Replace(good, "key-7", "key-8", 1): false,
		strings.Replace(good, "key-7", "key-07", 1): false, Keys{Secret: "other", Epoch: 7}.Sign("/a"): false,
	} {
		if keys.Opens(path) != want {
			t.Errorf("%s opens: %t", path, !want)
		}
	}
	if none := (Keys{Epoch: 1, Oldest: 1}); none.Opens(none.Sign("/a")) {
		t.Error("a key opens that is made from no secret")
	}
	if open := (Keys{}); !open.Opens("/a") || !open.Opens(Keys{Secret: "erased", Epoch: 1}.Sign("/a")) {
		t.Error("while no key is needed, a path is refused")
	}
}

func TestNoKeyComesOutOfTheAPIServersErrors(t *testing.T) {
	message := `Post "https://graft` + Keys{Secret: "s", Epoch: 7}.Sign("/probe") + `?timeout=5s": EOF`
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusInternalServerError)
		_, _ = io.WriteString(w, message)
	}))
	defer server.Close()
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
	response, err := HideKeys(http.DefaultTransport).RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	if got, _ := io.ReadAll(response.Body); string(got) != `Post "https://graft/probe/key-`+strings.Repeat("*", 34)+`?timeout=5s": EOF` {
		t.Errorf("got %s", got)
	}
}
