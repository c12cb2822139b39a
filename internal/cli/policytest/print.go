package policytest

import (
	"encoding/xml"
	"fmt"
	"strings"

	"graft.sh/graft/internal/display"
)

// Text returns the report in the manner of go test. With verbose it also has the cases that passed.
func (r *Report) Text(verbose bool) string {
	var text strings.Builder
	for _, file := range r.Files {
		name := display.Line(file.Name)
		for _, c := range file.Cases {
			if c.Failures != nil {
				fmt.Fprintf(&text, "--- FAIL: %s (%s:%d)\n%s", display.Line(c.Name), name, c.Line, indent(c.details()))
			} else if verbose {
				fmt.Fprintf(&text, "--- PASS: %s (%s:%d)\n", display.Line(c.Name), name, c.Line)
			}
		}
		switch {
		case file.Err != nil:
			fmt.Fprintf(&text, "%s\nFAIL\t%s\t[cannot be run]\n", display.Line(file.Err.Error()), name)
		case file.Failed() > 0:
			fmt.Fprintf(&text, "FAIL\t%s\t%d of %d failed\n", name, file.Failed(), len(file.Cases))
		case len(file.Cases) == 0:
			fmt.Fprintf(&text, "?   \t%s\t[no case to run]\n", name)
		default:
			fmt.Fprintf(&text, "ok  \t%s\t%d passed\n", name, len(file.Cases))
		}
	}
	if len(r.Unreached) > 0 {
		fmt.Fprintf(&text, "no case reached these rules: %s\n", strings.Join(r.Unreached, ", "))
	}
	return text.String()
}

func (c *CaseResult) details() string {
	var text strings.Builder
	for _, failure := range c.Failures {
		text.WriteString(strings.TrimSuffix(failure, "\n") + "\n")
	}
	if c.Notes != "" {
		text.WriteString("what the rules did:\n" + c.Notes)
	}
	return text.String()
}

func indent(text string) string {
	var indented strings.Builder
	for line := range strings.Lines(text) {
		indented.WriteString("    " + display.Line(strings.TrimSuffix(line, "\n")) + "\n")
	}
	return indented.String()
}

type (
	junitCounts struct {
		Tests    int `xml:"tests,attr"`
		Failures int `xml:"failures,attr"`
		Errors   int `xml:"errors,attr"`
	}
	junitReport struct {
		XMLName xml.Name `xml:"testsuites"`
		junitCounts
		Suites []junitSuite `xml:"testsuite"`
	}
	junitSuite struct {
		Name string `xml:"name,attr"`
		junitCounts
		Cases []junitCase `xml:"testcase"`
	}
	junitCase struct {
		Name    string        `xml:"name,attr"`
		Class   string        `xml:"classname,attr"`
		Failure *junitProblem `xml:"failure"`
		Error   *junitProblem `xml:"error"`
	}
	junitProblem struct {
		Message string `xml:"message,attr"`
		Details string `xml:",chardata"`
	}
)

// JUnit returns the report as JUnit XML. A file that cannot be run is a test with an error.
func (r *Report) JUnit() ([]byte, error) {
	ran, failed, broken := r.Count()
	report := junitReport{junitCounts: junitCounts{ran + broken, failed, broken}}
	for _, file := range r.Files {
		suite := junitSuite{Name: file.Name, junitCounts: junitCounts{Failures: file.Failed()}}
		for _, c := range file.Cases {
			entry := junitCase{Name: c.Name, Class: file.Name}
			if c.Failures != nil {
				summary, _, _ := strings.Cut(c.Failures[0], "\n")
				entry.Failure = &junitProblem{summary, c.details()}
			}
			suite.Cases = append(suite.Cases, entry)
		}
		if file.Err != nil {
			suite.Errors = 1
			problem := &junitProblem{Message: file.Err.Error()}
			suite.Cases = append(suite.Cases, junitCase{Name: "the file", Class: file.Name, Error: problem})
		}
		suite.Tests = len(suite.Cases)
		report.Suites = append(report.Suites, suite)
	}
	text, err := xml.MarshalIndent(report, "", "  ")
	return fmt.Appendf(nil, "%s%s\n", xml.Header, text), err
}
