package preview

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	"graft.sh/graft/internal/engine"
	"graft.sh/graft/internal/yamldoc"
)

// ReadAnswers turns the values of --call, each NAME=JSON or NAME=@FILE, into [Options.Answers].
func ReadAnswers(flags []string, policies []*engine.Policy) (map[string]string, error) {
	answers := map[string]string{}
	for _, flag := range flags {
		name, answer, _ := strings.Cut(flag, "=")
		if !slices.ContainsFunc(policies, func(p *engine.Policy) bool { return p.Calls[name] != nil }) {
			return nil, fmt.Errorf("--call: no policy has a call named %q", name)
		}
		if file, ok := strings.CutPrefix(answer, "@"); ok {
			data, err := os.ReadFile(file)
			if err == nil {
				data, err = yamldoc.UTF8(data)
			}
			if err != nil {
				return nil, fmt.Errorf("--call %s: %w", name, err)
			}
			answer = string(data)
		}
		if !json.Valid([]byte(answer)) {
			return nil, fmt.Errorf(`--call %s: the answer must be JSON, as in --call '%[1]s={"allowed": true}'`, name)
		}
		answers[name] = answer
	}
	return answers, nil
}
