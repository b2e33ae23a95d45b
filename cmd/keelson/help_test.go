package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// parse finds a command and reads its flags.
func parse(words []string) (*cobra.Command, error) {
	cmd, args, err := (&cli{}).root().Find(words)
	if err != nil || cmd.DisableFlagParsing {
		return cmd, err
	}
	if err := cmd.ParseFlags(args); err != nil {
		return nil, err
	}
	if rest := cmd.Flags().Args(); cmd.HasSubCommands() && len(rest) > 0 {
		return nil, fmt.Errorf("%s has no command %q", cmd.CommandPath(), rest[0])
	}
	return cmd, nil
}

func TestEveryCommandHasAnExampleThatParses(t *testing.T) {
	var walk func(*cobra.Command)
	walk = func(cmd *cobra.Command) {
		if cmd.Example == "" && !cmd.HasSubCommands() && !cmd.Hidden {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		for _, child := range cmd.Commands() {
			walk(child)
		}
	}
	walk((&cli{}).root())
	for line := range strings.SplitSeq(examples, "\n") {
		cmd, err := parse(strings.Fields(line))
		if err == nil && !cmd.DisableFlagParsing {
			err = cmd.ValidateArgs(cmd.Flags().Args())
		}
		if err != nil {
			t.Errorf("%s: %v", line, err)
		}
	}
}
