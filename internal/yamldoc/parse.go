// Package yamldoc reads YAML files as people save them, and reports problems
// by line.
package yamldoc

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// An Error is a problem at a line of a file.
type Error struct {
	File  string
	Line  int // 0 if unknown
	Cause error
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return fmt.Sprintf("%s: %v", e.File, e.Cause)
	}
	return fmt.Sprintf("%s:%d: %v", e.File, e.Line, e.Cause)
}

func (e *Error) Unwrap() error { return e.Cause }

// Errorf reports a problem at node. [InFile] adds the file's name.
func Errorf(node *yaml.Node, format string, args ...any) error {
	return &Error{Line: node.Line, Cause: fmt.Errorf(format, args...)}
}

// Within says what an error from [Errorf] is about, such as a rule.
func Within(context string, err error) error {
	located := locate(err)
	located.Cause = fmt.Errorf("%s: %w", context, located.Cause)
	return &located
}

// InFile names the file that err is about.
func InFile(file string, err error) error {
	located := locate(err)
	located.File = file
	return &located
}

func locate(err error) Error {
	if located, ok := errors.AsType[*Error](err); ok {
		return *located
	}
	return Error{Cause: err}
}

// UTF8 returns a file's text without its byte order mark, converting UTF-16.
func UTF8(data []byte) ([]byte, error) {
	var fallback transform.Transformer = encoding.Nop.NewDecoder()
	// A zero in just one of the first two bytes means UTF-16 with no byte order mark.
	if len(data) >= 2 && (data[0] == 0) != (data[1] == 0) {
		fallback = unicode.UTF16(unicode.Endianness(data[1] == 0), unicode.IgnoreBOM).NewDecoder()
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(fallback), data)
	if err != nil {
		return nil, fmt.Errorf("decoding the text: %w", err)
	}
	line := 0
	for content := range bytes.Lines(text) {
		line++
		if !utf8.Valid(content) {
			return nil, &Error{Line: line, Cause: errors.New("the text is not UTF-8 or UTF-16; save the file as UTF-8")}
		}
	}
	// Files that were joined with cat have byte order marks in the middle too.
	return bytes.ReplaceAll(text, []byte("\n\ufeff"), []byte("\n")), nil
}

// Parse returns a file's documents, without the empty ones. Aliases and merge
// keys are expanded. The nodes may be shared, and must not be changed.
func Parse(data []byte, limits Limits) ([]*yaml.Node, error) {
	if len(data) > limits.Bytes {
		return nil, fmt.Errorf("%w: the file has more than %d MiB; split it", ErrTooLarge, limits.Bytes>>20)
	}
	text, err := UTF8(data)
	if err != nil {
		return nil, err
	}
	if countValues(text) > limits.Values {
		return nil, fmt.Errorf("%w: the file has more than %d fields and list items; split it", ErrTooLarge, limits.Values)
	}
	var documents []*yaml.Node
	expander := newExpander(text, limits)
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			if values, isJSON := parseJSON(text); isJSON {
				return values, nil
			}
			return nil, syntaxError(err, text)
		}
		root, err := expander.expand(document.Content[0], 0)
		if err != nil {
			return nil, err
		}
		if !IsNull(root) {
			documents = append(documents, root)
		}
	}
}

var syntaxErrorLine = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

func syntaxError(err error, text []byte) error {
	prefix := syntaxErrorLine.FindStringSubmatch(err.Error())
	if prefix == nil {
		return err
	}
	line, _ := strconv.Atoi(prefix[1]) // 0 where the parser gives none
	cause := "invalid YAML: " + strings.TrimPrefix(err.Error(), prefix[0])
	// The parser often points at the line before the one at fault.
	at := 0
	for near := range bytes.Lines(text) {
		at++
		if at < line-1 || at > line+1 {
			continue
		}
		if hint := syntaxHint(string(near)); hint != "" {
			return &Error{Line: max(line, 1), Cause: errors.New(cause + "; " + hint)}
		}
	}
	return &Error{Line: max(line, 1), Cause: errors.New(cause)}
}

func syntaxHint(line string) string {
	switch start := strings.TrimLeft(line, " "); {
	case strings.HasPrefix(start, "\t"):
		return "indent with spaces, not tabs"
	case strings.HasPrefix(start, "```"):
		return "take out the Markdown fence"
	case strings.HasPrefix(start, "//"):
		return "a comment starts with #, and JSON has none"
	case strings.Contains(line, "\u00a0"):
		return "a no-break space stands where a plain one should"
	case strings.Contains(line, "${") && !strings.Contains(line, `"`):
		return "put a value that holds ${...} in double quotes"
	default:
		return ""
	}
}
