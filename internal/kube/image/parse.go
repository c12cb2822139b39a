package image

import "strings"

// The grammar is that of github.com/distribution/reference, which container runtimes use. Its regular
// expressions would take a quarter of a review's time. A test holds this file to that library.

const (
	dockerHub     = "docker.io"
	maxRepository = 255
	maxTag        = 128
)

// Parse normalises a name: redis is library/redis on docker.io.
func Parse(text string) (Name, bool) {
	if len(text) == 64 && consistsOf(text, isHex) {
		return Name{}, false // a runtime takes that for an ID
	}
	registry, rest := cutRegistry(text)
	rest, digest, hasDigest := strings.Cut(rest, "@")
	repository, tag, hasTag := strings.Cut(rest, ":")
	if registry == dockerHub && !strings.Contains(repository, "/") {
		repository = "library/" + repository
	}
	if !isRegistry(registry) || !isRepository(repository) || (hasTag && !isTag(tag)) || (hasDigest && !isDigest(digest)) {
		return Name{}, false
	}
	return Name{Registry: strings.ToLower(registry), Repository: repository, Tag: tag, Digest: digest}, true
}

// cutRegistry takes the first part for a registry only if it does not look like a user of Docker Hub.
func cutRegistry(text string) (registry, rest string) {
	first, rest, ok := strings.Cut(text, "/")
	switch {
	case ok && first == "index.docker.io":
		return dockerHub, rest
	case ok && (first == "localhost" || strings.ContainsAny(first, ".:") || first != strings.ToLower(first)):
		return first, rest
	default:
		return dockerHub, text
	}
}

func isRegistry(text string) bool {
	host := text
	if colon := strings.LastIndexByte(text, ':'); colon >= 0 && consistsOf(text[colon+1:], isDigit) {
		host = text[:colon]
	}
	if len(host) > 2 && host[0] == '[' && host[len(host)-1] == ']' {
		return consistsOf(strings.ToLower(host[1:len(host)-1]), func(c byte) bool { return isHex(c) || c == ':' })
	}
	for label := range strings.SplitSeq(host, ".") {
		if !consistsOf(label, func(c byte) bool { return isAlphanumeric(c) || c == '-' }) || label[0] == '-' || label[len(label)-1] == '-' {
			return false
		}
	}
	return true
}

// isRepository reports whether text is words of small letters and digits, with one separator between each two.
func isRepository(text string) bool {
	afterWord := 0
	for i := range len(text) {
		if !isLower(text[i]) && !isDigit(text[i]) {
			continue
		}
		if between := text[afterWord:i]; between != "" && (afterWord == 0 || !isSeparator(between)) {
			return false
		}
		afterWord = i + 1
	}
	return text != "" && afterWord == len(text) && len(text) <= maxRepository
}

func isSeparator(text string) bool {
	return text == "/" || text == "." || text == "_" || text == "__" || strings.Trim(text, "-") == ""
}

func isTag(text string) bool {
	return consistsOf(text, func(c byte) bool { return isAlphanumeric(c) || c == '_' || c == '.' || c == '-' }) &&
		text[0] != '.' && text[0] != '-' && len(text) <= maxTag
}

func isDigest(text string) bool {
	algorithm, hash, _ := strings.Cut(text, ":")
	digits := map[string]int{"sha256": 64, "sha384": 96, "sha512": 128}
	return len(hash) == digits[algorithm] && consistsOf(hash, isHex)
}

// consistsOf is false for empty text.
func consistsOf(text string, allowed func(byte) bool) bool {
	for i := range len(text) {
		if !allowed(text[i]) {
			return false
		}
	}
	return text != ""
}

func isDigit(c byte) bool        { return '0' <= c && c <= '9' }
func isLower(c byte) bool        { return 'a' <= c && c <= 'z' }
func isHex(c byte) bool          { return isDigit(c) || ('a' <= c && c <= 'f') }
func isAlphanumeric(c byte) bool { return isDigit(c) || isLower(c) || ('A' <= c && c <= 'Z') }
