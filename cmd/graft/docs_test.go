package main

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/sets"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/rig"
)

func pages(t *testing.T) (all []string) {
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md"} {
		all = append(all, rig.Try(filepath.Glob(rig.Path(t, pattern))).Must(t)...)
	}
	return all
}

func read(t *testing.T, path string) string { return string(rig.Try(os.ReadFile(path)).Must(t)) }

// expectCurrent compares a page with what it should be or, with -update, writes that.
func expectCurrent(t *testing.T, page, want string) {
	t.Helper()
	if *update {
		rig.Must(t, os.WriteFile(page, []byte(want), 0o600))
	} else if read(t, page) != want {
		t.Errorf("%s is out of date; run make docs, and read the diff", page)
	}
}

func TestDocsHaveTheCurrentCLIReference(t *testing.T) {
	root := newRootCommand()
	text := "# Command line\n\n<!-- Written by make docs. -->\n\n" + root.Long +
		"\n\nFor shell completion, run `graft completion SHELL --help`, with bash, zsh, fish or powershell.\n"
	shared := pflag.NewFlagSet("", pflag.ContinueOnError)
	new(connection).bindClient(shared)
	new(names).bind(shared)
	new(exclusionFlags).bind(shared)
	text += "\nMany commands share these flags.\n" + flagTable(shared, &pflag.FlagSet{})
	for _, cmd := range root.Commands() {
		text += fmt.Sprintf("\n## %s\n\n```\n%s\n```\n\n%s\n", cmd.CommandPath(), cmd.UseLine(), cmp.Or(cmd.Long, cmd.Short+"."))
		if cmd.Example != "" {
			text += "\n```sh\n" + strings.ReplaceAll("\n"+cmd.Example, "\n  ", "\n")[1:] + "\n```\n"
		}
		text += flagTable(cmd.Flags(), shared)
	}
	expectCurrent(t, rig.Path(t, "docs/reference/cli.md"), text)
}

// flagTable describes some flags, but only names those that are shared.
func flagTable(flags, shared *pflag.FlagSet) (text string) {
	var named []string
	flags.VisitAll(func(flag *pflag.Flag) {
		if same := shared.Lookup(flag.Name); same != nil && same.Usage == flag.Usage && same.DefValue == flag.DefValue {
			named = append(named, "`--"+flag.Name+"`")
			return
		}
		kind, usage := pflag.UnquoteUsage(flag)
		name := strings.TrimSpace("--" + flag.Name + " " + kind)
		if flag.Shorthand != "" {
			name = "-" + flag.Shorthand + ", " + name
		}
		if !slices.Contains([]string{"", "[]", "false", "0s"}, flag.DefValue) {
			usage += " (default: `" + flag.DefValue + "`)"
		}
		escape := strings.NewReplacer("|", `\|`, "*", `\*`).Replace
		text += fmt.Sprintf("| `%s` | %s |\n", escape(name), escape(usage))
	})
	if text != "" {
		text = "\n| Flag | Meaning |\n|---|---|\n" + text
	}
	if named != nil {
		text += "\nShared: " + strings.Join(named, ", ") + ".\n"
	}
	return text
}

var (
	codeBlock = regexp.MustCompile("(?s)```(yaml|console)\n(.*?)```\n")
	namedFile = regexp.MustCompile(`^# (\w+\.yaml)\n`)
	recipe    = regexp.MustCompile(`^# (examples/\S+)\n`)
	policyKey = regexp.MustCompile(`^(match|rules|lookups|calls|variables|exempt):`)
)

// A block that starts with "# NAME.yaml" is a file, a console block is run on
// those files, and a part of a policy is completed and run on testdata/app.yaml.
// A block that starts with the path of an example shows that file.
func TestDocsExamplesDoWhatTheyShow(t *testing.T) {
	root, app, ran := rig.Path(t, "."), rig.Path(t, "cmd/graft/testdata/app.yaml"), 0
	for _, page := range pages(t) {
		t.Run(filepath.Base(page), func(t *testing.T) {
			t.Chdir(t.TempDir())
			expectCurrent(t, page, codeBlock.ReplaceAllStringFunc(read(t, page), func(block string) string {
				parts := codeBlock.FindStringSubmatch(block)
				language, body := parts[1], parts[2]
				switch name := namedFile.FindStringSubmatch(body); {
				case language == "console":
					command, _, _ := strings.Cut(body, "\n")
					var shown bytes.Buffer
					if run(t.Context(), strings.Fields(command)[2:], nil, &shown, &shown) == exitUsage {
						t.Errorf("%s: %s", command, &shown)
					}
					block = "```console\n" + command + "\n" + shown.String() + "```\n"
				case recipe.MatchString(body):
					heading := recipe.FindStringSubmatch(body)
					block = "```yaml\n" + heading[0] + read(t, filepath.Join(root, heading[1])) + "```\n"
				case name != nil:
					rig.Must(t, os.WriteFile(name[1], []byte(body), 0o600))
				case policyKey.MatchString(body):
					expectToAct(t, body, app)
				default:
					return block
				}
				ran++
				return block
			}))
		})
	}
	if ran == 0 {
		t.Error("found no example")
	}
}

// expectToAct completes a part of a policy. Each of its rules must change, warn or refuse.
func expectToAct(t *testing.T, part, app string) {
	t.Helper()
	text := "apiVersion: graft.sh/v1\nkind: Policy\nname: p\n" + part
	if !strings.Contains(part, "match:") {
		text += "match: [{resources: [pods]}]\n"
	}
	if !strings.Contains(part, "rules:") {
		text += "rules:\n- name: r\n  set: {metadata: {labels: {a: b}}}\n"
	}
	args := []string{"preview", "--explain", "-p", "-", app}
	for name := range rig.Try(engine.Load("example", []byte(text))).Must(t)[0].Calls {
		args = append(args, "--call", name+`={"allowed": false}`)
	}
	shown := graft(t, text, args...).stdout
	for _, rule := range findAll(t, `(?m)^- name: (.*)`, text) {
		if !regexp.MustCompile(`p/` + rule + `: (.*: )?(changed the object|warned|refused)`).MatchString(shown) {
			t.Errorf("rule %s does nothing:\n%s", rule, shown)
		}
	}
}

func TestDocsLinksLeadSomewhere(t *testing.T) {
	link := regexp.MustCompile(`\]\(([^)#]*)(?:#([^)]*))?\)`)
	heading, unsafe := regexp.MustCompile(`(?m)^#+ (.*)`), regexp.MustCompile(`[^a-z0-9 -]`)
	links := 0
	for _, page := range pages(t) {
		for _, found := range link.FindAllStringSubmatch(read(t, page), -1) {
			links++
			target := page
			if found[1] != "" {
				target = filepath.Join(filepath.Dir(page), found[1])
			}
			_, err := os.Stat(target)
			if err != nil || (found[2] != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(read(t, target), -1), func(h []string) bool {
				return strings.ReplaceAll(unsafe.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == found[2]
			})) {
				t.Errorf("%s has the dead link %s", page, found[0])
			}
		}
	}
	if links == 0 {
		t.Error("found no link")
	}
}

// findAll returns what a pattern's first group matches. It must match somewhere, or a
// check of the result would pass with nothing to check.
func findAll(t *testing.T, pattern, text string) (found []string) {
	t.Helper()
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	if found == nil {
		t.Fatalf("nothing matches %s", pattern)
	}
	return found
}

func TestDocsNameEveryMetricAndAlert(t *testing.T) {
	page := rig.Read(t, "docs/reference/monitoring.md")
	metrics := findAll(t, `(?m)^(graft_\w+?)(?:_bucket|_count|_sum)?\b`, rig.Read(t, "test/released/metrics.txt"))
	alerts := findAll(t, `alert: (\w+)`, rig.Read(t, "config/components/monitoring/monitoring.yaml"))
	for _, name := range slices.Concat(metrics, alerts) {
		if !strings.Contains(page, "`"+name+"`") {
			t.Errorf("docs/reference/monitoring.md does not name %s", name)
		}
	}
}

func TestDocsListExactlyThePackagesThatThereAre(t *testing.T) {
	_, section, _ := strings.Cut(rig.Read(t, "docs/maintainers/architecture.md"), "\n## Packages\n")
	listed := sets.New(findAll(t, "(?m)^\\| `([a-z/]+)` ", section)...)
	packages := rig.Try(rig.Run(t, "go", "list", "./pkg/...", "./internal/...")).Must(t)
	present := sets.New(findAll(t, `graft.sh/graft/(?:internal/)?(\S+)`, packages)...)
	if differ := listed.SymmetricDifference(present); differ.Len() > 0 {
		t.Errorf("the table in docs/maintainers/architecture.md and the folders differ in %v", sets.List(differ))
	}
}

func TestDocsShowAllThatTheExampleOperatorAddsToAScaffold(t *testing.T) {
	page, program := rig.Read(t, "docs/operators.md"), rig.Read(t, "examples/operator/cmd/main.go")
	if changed := findAll(t, `(?m)^([+-])\t`, page); len(changed) > 15 {
		t.Errorf("%d lines differ", len(changed))
	}
	// The example handles errors in one line, so compare the calls within those statements.
	added := findAll(t, `(?m)^\+\t+(?:if err := )?(.+?)(?:; err != nil \{)?$`, page)
	rig.Must(t, rig.ExpectText(program, added...))
	for _, line := range findAll(t, `(?m)^(.*(?:keeper|certs\.|health\.|webhookServer\.).*)$`, program) {
		if !slices.ContainsFunc(added, func(shown string) bool { return strings.Contains(line, shown) }) {
			t.Errorf("the page leaves out: %s", line)
		}
	}
}
