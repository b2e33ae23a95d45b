package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// allCommands returns a command and all that are below it, each before its children.
func allCommands(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, child := range cmd.Commands() {
		all = append(all, allCommands(child)...)
	}
	return all
}

// parse finds a command and reads its flags, without running it.
func parse(words []string) (*cobra.Command, error) {
	root := rootCommand()
	// Cobra adds these two as it runs.
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	cmd, args, err := root.Traverse(words)
	if err != nil || cmd.DisableFlagParsing {
		return cmd, err
	}
	cmd.InitDefaultHelpFlag()
	if err := cmd.ParseFlags(args); err != nil {
		return nil, err
	}
	if rest := cmd.Flags().Args(); cmd.HasSubCommands() && len(rest) > 0 {
		return nil, fmt.Errorf("%s has no command %q", cmd.CommandPath(), rest[0])
	}
	return cmd, nil
}

// parseExample checks the call of keelson in a shell's line, which may have pipes and a redirection.
func parseExample(line string) (*cobra.Command, error) {
	words := strings.Fields(line)
	start := slices.Index(words, "keelson")
	if start < 0 {
		return nil, errors.New("it does not call keelson")
	}
	words = words[start+1:]
	isOperator := func(word string) bool { return strings.ContainsAny(word[:1], "|<>") }
	if end := slices.IndexFunc(words, isOperator); end >= 0 {
		words = words[:end]
	}
	cmd, err := parse(words)
	if err != nil || cmd.DisableFlagParsing {
		return cmd, err
	}
	if err := cmd.ValidateArgs(cmd.Flags().Args()); err != nil {
		return nil, err
	}
	if err := cmd.ValidateRequiredFlags(); err != nil {
		return nil, err
	}
	return cmd, cmd.ValidateFlagGroups()
}

func TestEveryCommandHasAnExampleOfItselfAndAllExamplesParse(t *testing.T) {
	for _, cmd := range allCommands(rootCommand()) {
		shown := false
		for line := range strings.Lines(cmd.Example) {
			line = strings.TrimSpace(line)
			if strings.HasPrefix(line, "#") {
				continue
			}
			called, err := parseExample(line)
			if err != nil {
				t.Errorf("%s: %v", line, err)
				continue
			}
			shown = shown || strings.HasPrefix(called.CommandPath()+" ", cmd.CommandPath()+" ")
		}
		if !shown {
			t.Errorf("%s has no example that runs it, or a command below it", cmd.CommandPath())
		}
	}
}

func TestAWrongExampleIsNoticed(t *testing.T) {
	for _, line := range []string{
		"keelson statsu",
		"keelson vm reboot worker-1",
		"keelson vm cut",
		"keelson status --verbose",
		"keelson status -o yaml",
		"keelson logs kubelet -f --previous-boot",
	} {
		if _, err := parseExample(line); err == nil {
			t.Errorf("%q passes", line)
		}
	}
}
