package main

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/conn"
)

// A format is the value of -o.
type format struct {
	chosen  string
	allowed []string
}

func (f *format) String() string { return f.chosen }
func (f *format) Type() string   { return "format" }

func (f *format) Set(text string) error {
	if !slices.Contains(f.allowed, text) {
		return errors.New("use " + strings.Join(f.allowed, " or "))
	}
	f.chosen = text
	return nil
}

// formatFlag adds -o to a command. The first format is the default.
func formatFlag(cmd *cobra.Command, allowed ...string) *format {
	f := &format{chosen: allowed[0], allowed: allowed}
	cmd.Flags().VarP(f, "output", "o", strings.Join(allowed, " or "))
	complete := cobra.FixedCompletions(allowed, cobra.ShellCompDirectiveNoFileComp)
	_ = cmd.RegisterFlagCompletionFunc("output", complete) // it fails only for a flag that is not there
	return f
}

// addStrayFlags adds --at and --fingerprint, which select a node that cannot prove who it is.
func addStrayFlags(cmd *cobra.Command, stray *conn.Stray) {
	cmd.Flags().StringVar(&stray.Address, "at", "", "the address of a node that cannot read its state")
	cmd.Flags().StringVar(&stray.Fingerprint, "fingerprint", "",
		"the temporary key on that node's console; without it, you are asked to compare")
}

// addRecoveryKeyFlag adds --key. The result returns the path of the recovery key, once the command runs.
func addRecoveryKeyFlag(cmd *cobra.Command, g *globals) func() string {
	path := cmd.Flags().String("key", "", "the recovery key (default: keys/recovery.json in the home)")
	return func() string { return cmp.Or(*path, g.home.RecoveryFile()) }
}
