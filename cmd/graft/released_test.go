package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"graft.sh/graft/internal/rig"
)

func TestEveryReleasedCommandAndFlagIsStillThere(t *testing.T) {
	var lines []string
	for _, cmd := range newRootCommand().Commands() {
		lines = append(lines, cmd.Name())
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			// A flag with a choice has one line for each word, so that words can be added.
			for kind := range strings.SplitSeq(flag.Value.Type(), "|") {
				lines = append(lines, fmt.Sprintf("%s --%s %s", cmd.Name(), flag.Name, kind))
			}
			if flag.Shorthand != "" {
				lines = append(lines, fmt.Sprintf("%s -%s is --%s", cmd.Name(), flag.Shorthand, flag.Name))
			}
		})
	}
	rig.ExpectReleased(t, "flags", lines)
}
