package image

import (
	_ "crypto/sha256" // the library reads a digest only if its hash is linked in
	_ "crypto/sha512"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/distribution/reference"
)

// parseAsARuntime is the judge of Parse.
func parseAsARuntime(text string) (Name, bool) {
	named, err := reference.ParseNormalizedNamed(text)
	if err != nil || reference.Domain(named) == "" { // such as a_b.c/d, whose first part is no host
		return Name{}, false
	}
	name := Name{Registry: strings.ToLower(reference.Domain(named)), Repository: reference.Path(named)}
	if tagged, ok := named.(reference.Tagged); ok {
		name.Tag = tagged.Tag()
	}
	if digested, ok := named.(reference.Digested); ok {
		name.Digest = digested.Digest().String()
	}
	return name, true
}

func expectAgreement(t *testing.T, text string) (valid bool) {
	t.Helper()
	got, ok := Parse(text)
	if want, valid := parseAsARuntime(text); got != want || ok != valid {
		t.Fatalf("%q gives %+v, %t; a runtime reads %+v, %t", text, got, ok, want, valid)
	}
	return ok
}

func TestANameIsReadAsARuntimeReadsIt(t *testing.T) {
	hash := strings.Repeat("0f", 32)
	parts := [][]string{
		{"", "docker.io/", "index.docker.io/", "Docker.io/", "localhost/", "Host/", "a-b.c:5000/", "[::1]/", "[fE::1]:80/", "a_b.c/"},
		{"a", "a/b", "a__b/c.d", "a--0_b", hash, strings.Repeat("a", 247), strings.Repeat("a/", 127) + "a"},
		{"", ":1", ":_V.1-a", ":" + strings.Repeat("t", 128)},
		{"", "", "@sha256:" + hash, "@sha384:" + hash + hash[32:], "@sha512:" + hash + hash, "@md5:" + hash[32:]},
	}
	slips := []string{"", "/", ".", ":", "-", "_", "@", "[", "]", "A", "a", "g", "0", " ", "\n", "é", "\u212a", "\xff"}
	random, valid := rand.New(rand.NewPCG(1, 1)), 0
	const cases = 10_000
	for range cases {
		var pieces []string
		for _, choices := range parts {
			piece := choices[random.IntN(len(choices))]
			if at := random.IntN(len(piece) + 1); random.IntN(4) == 0 {
				piece = piece[:at] + slips[random.IntN(len(slips))] + piece[min(at+random.IntN(2), len(piece)):]
			}
			pieces = append(pieces, piece)
		}
		if expectAgreement(t, strings.Join(pieces, "")) {
			valid++
		}
	}
	if valid < cases/5 || valid > cases*4/5 {
		t.Errorf("%d of %d names are valid, so one side is hardly tried", valid, cases)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"", "redis", "[::1]:5000/a__b/c:v1.0", "index.docker.io/a@sha256:" + strings.Repeat("a", 64)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) { expectAgreement(t, text) })
}
