package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/ui"
)

// A spec declares a command.
type spec struct {
	// Use is the command's name and its arguments. Those are required unless in brackets, and the last may end in
	// "...".
	Use string
	// Short is one line for the list of commands. Long, if set, follows it in the command's own help.
	Short, Long string
	// Examples are whole command lines, and comments that begin with "#".
	Examples []string
	Run      func(ctx context.Context, args []string) error
}

// help returns a command that has only its help text.
func (s spec) help() *cobra.Command {
	cmd := &cobra.Command{Use: s.Use, Short: s.Short}
	if s.Long != "" {
		cmd.Long = s.Short + ".\n\n" + s.Long
	}
	if len(s.Examples) > 0 {
		cmd.Example = "  " + strings.Join(s.Examples, "\n  ")
	}
	return cmd
}

// newCommand makes a command that checks the number of its arguments, and runs.
func newCommand(s spec) *cobra.Command {
	cmd := s.help()
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if !takesArguments(s.Use, len(args)) {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return s.Run(cmd.Context(), args) }
	return cmd
}

// takesArguments reports whether a command with this [spec.Use] takes so many arguments.
func takesArguments(use string, count int) bool {
	named := len(strings.Fields(use)) - 1
	required := named - strings.Count(use, "[")
	repeats := strings.HasSuffix(strings.TrimSuffix(use, "]"), "...")
	return count >= required && (count <= named || repeats)
}

// newGroup makes a command that only holds others. A mistyped one is an error.
func newGroup(s spec, children ...*cobra.Command) *cobra.Command {
	cmd := s.help()
	cmd.AddCommand(children...)
	cmd.SuggestionsMinimumDistance = 2
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		if similar := cmd.SuggestionsFor(args[0]); len(similar) > 0 {
			return fmt.Errorf("there is no command %q; did you mean %q?", args[0], similar[0])
		}
		return fmt.Errorf("there is no command %q; see %q", args[0], cmd.CommandPath()+" --help")
	}
	return cmd
}

// A tableSpec declares a command that prints rows. Its first fields are those of a [spec].
type tableSpec[R ui.Row] struct {
	Use, Short, Long string
	Examples         []string
	// Header has the columns' names, separated by spaces.
	Header string
	// Rows may return some rows together with an error. Those are still printed.
	Rows func(ctx context.Context, args []string) ([]R, error)
}

// newTable makes a command that prints rows as a table, or with "-o json" as an array.
func newTable[R ui.Row](t tableSpec[R]) *cobra.Command {
	var output *format
	cmd := newCommand(spec{
		Use:      t.Use,
		Short:    t.Short,
		Long:     t.Long,
		Examples: t.Examples,
		Run:      func(ctx context.Context, args []string) error { return t.print(ctx, args, output.chosen) },
	})
	output = formatFlag(cmd, "table", "json")
	return cmd
}

func (t tableSpec[R]) print(ctx context.Context, args []string, format string) error {
	rows, err := t.Rows(ctx, args)
	if err != nil && len(rows) == 0 {
		return err
	}
	var printErr error
	if format == "json" {
		printErr = ui.WriteJSON(os.Stdout, rows)
	} else {
		printErr = ui.WriteTable(os.Stdout, t.Header, rows)
	}
	return errors.Join(err, printErr)
}
