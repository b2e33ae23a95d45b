package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/printable"
	"github.com/keelson-os/keelson/cli/ui"
)

// A failure is how a program learns why a command has failed.
type failure struct {
	// Reason is never empty.
	Reason  reason.Code `json:"reason"`
	Message string      `json:"message"`
}

// writeFailure writes a command's error to standard error. With "-o json" it adds a last line that holds a [failure].
// That stays off standard output, where scripts expect only the command's result.
func writeFailure(stderr io.Writer, cmd *cobra.Command, err error) {
	ui.WriteText(stderr, "keelson: "+err.Error()) // which escapes what a node may have put in it
	if output := cmd.Flags().Lookup("output"); output == nil || output.Value.String() != "json" {
		return
	}
	var line strings.Builder
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	// Two strings are always encoded.
	_ = encoder.Encode(failure{Reason: cmp.Or(reason.Of(err), reason.CommandFailed), Message: err.Error()})
	fmt.Fprintf(stderr, "%s", printable.JSON(line.String()))
}
