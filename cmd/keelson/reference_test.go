package main

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var updatePages = flag.Bool("update", false, "write docs/commands.md from the command tree")

const commandsPage = "../../docs/commands.md"

const commandsIntroduction = `<!-- Generated from the CLI's help by "make generate". Do not edit. -->

# Commands

This page has the same text as each command's --help.

Results go to standard output, and progress and errors to standard error. A command that fails exits with a status
other than 0. One that would destroy something asks first, unless you pass ` + "`--yes`" + `.
`

func TestTheCommandsPageIsUpToDate(t *testing.T) {
	var page strings.Builder
	writeCommandsPage(&page, rootCommand())
	if *updatePages {
		if err := os.WriteFile(commandsPage, []byte(page.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if stored, err := os.ReadFile(commandsPage); err != nil || string(stored) != page.String() {
		t.Errorf(`%s is not what the commands' help gives; run "make generate": %v`, commandsPage, err)
	}
}

func writeCommandsPage(out io.Writer, root *cobra.Command) {
	fmt.Fprintf(out, "%s\n", commandsIntroduction)
	writeIndex(out, root)
	fmt.Fprintf(out, "## Flags of every command\n\n")
	writeFlags(out, root.PersistentFlags())
	fmt.Fprintln(out, "For completion in your shell, see `keelson completion --help`.")
	for _, cmd := range allCommands(root)[1:] {
		if !cmd.Hidden {
			writeCommand(out, cmd)
		}
	}
}

func writeCommand(out io.Writer, cmd *cobra.Command) {
	level := "###"
	if cmd.Parent() == cmd.Root() {
		level = "##"
	}
	fmt.Fprintf(out, "\n%s %s\n\n", level, cmd.CommandPath())
	var body strings.Builder
	fmt.Fprintf(&body, "%s\n\n", escapeMarkdown(cmp.Or(cmd.Long, cmd.Short+".")))
	// No block is fenced as sh, since the manual's tests run those.
	fmt.Fprintf(&body, "```text\n%s\n```\n\n", usageOf(cmd))
	writeFlags(&body, cmd.LocalFlags())
	writeIndex(&body, cmd)
	examples := strings.ReplaceAll(strings.TrimSpace(cmd.Example), "\n  ", "\n")
	fmt.Fprintf(out, "%sExamples:\n\n```text\n%s\n```\n", body.String(), examples)
}

func usageOf(cmd *cobra.Command) string {
	if cmd.HasSubCommands() {
		return cmd.CommandPath() + " [COMMAND]"
	}
	return cmd.UseLine()
}

func writeIndex(out io.Writer, parent *cobra.Command) {
	if !parent.HasSubCommands() {
		return
	}
	fmt.Fprintln(out, "| Command | What it does |\n|---|---|")
	for _, cmd := range parent.Commands() {
		if !cmd.Hidden {
			anchor := strings.ReplaceAll(cmd.CommandPath(), " ", "-")
			fmt.Fprintf(out, "| [%s](#%s) | %s |\n", cmd.Name(), anchor, escapeMarkdown(cmd.Short))
		}
	}
	fmt.Fprintln(out)
}

func writeFlags(out io.Writer, flags *pflag.FlagSet) {
	if !flags.HasAvailableFlags() {
		return
	}
	fmt.Fprintln(out, "| Flag | Default | Meaning |\n|---|---|---|")
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Hidden {
			return
		}
		valueType, usage := pflag.UnquoteUsage(f)
		name := strings.TrimSpace("--" + f.Name + " " + valueType)
		if f.Shorthand != "" {
			name = "-" + f.Shorthand + ", " + name
		}
		fmt.Fprintf(out, "| `%s` | %s | %s |\n", name, defaultOf(f), escapeMarkdown(usage))
	})
	fmt.Fprintln(out)
}

// defaultOf leaves out a zero value. Where that stands for something, the flag's own text says what.
func defaultOf(f *pflag.Flag) string {
	if slices.Contains([]string{"", "0", "0s", "false", "[]"}, f.DefValue) {
		return ""
	}
	return "`" + strings.Trim(f.DefValue, "[]") + "`"
}

func escapeMarkdown(text string) string {
	return strings.NewReplacer("|", `\|`, "*", `\*`, "<", `\<`, "$", `\$`).Replace(text)
}
