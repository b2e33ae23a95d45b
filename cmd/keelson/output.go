package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/base/printable"
)

// printJSON escapes the control characters that JSON itself lets through.
func printJSON[Row any](rows []Row) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(orEmpty(rows)); err != nil {
		return err
	}
	_, err := os.Stdout.WriteString(printable.JSON(text.String()))
	return err
}

// printText prints lines that a node may have had a hand in.
func printText(text string) {
	for line := range strings.Lines(text) {
		fmt.Println(printable.Line(strings.TrimSuffix(line, "\n")))
	}
}

// report makes a command that prints rows, as a table or as a JSON array. Rows
// that come with an error are still printed.
func report[Row interface{ cells() []string }](
	use, short, header string,
	fetch func(ctx context.Context, args []string) ([]Row, error),
) *cobra.Command {
	var output *format
	cmd := command(use, short, func(ctx context.Context, args []string) error {
		rows, err := fetch(ctx, args)
		if err != nil && len(rows) == 0 {
			return err
		}
		var printErr error
		if output.chosen == "json" {
			printErr = printJSON(rows)
		} else {
			printErr = writeTable(os.Stdout, header, rows)
		}
		return errors.Join(err, printErr)
	})
	output = formatFlag(cmd, "table", "json")
	return cmd
}

// annotated is a row that has more to say below the table.
type annotated interface{ notes() []string }

func writeTable[Row interface{ cells() []string }](out io.Writer, header string, rows []Row) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, strings.ReplaceAll(header, " ", "\t"))
	var notes []string
	for _, row := range rows {
		cells := row.cells()
		for i, cell := range cells {
			cells[i] = printable.Line(strings.NewReplacer("\n", " ", "\t", " ").Replace(cell))
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
		if a, ok := interface{ cells() []string }(row).(annotated); ok {
			notes = append(notes, a.notes()...)
		}
	}
	if len(notes) > 0 {
		fmt.Fprintln(w)
	}
	for _, note := range notes {
		fmt.Fprintln(w, printable.Line(note))
	}
	return w.Flush()
}

func orDash(text string) string { return cmp.Or(text, "-") }

func size(bytes int64) string {
	value, unit := float64(bytes), 0
	for ; value >= 1024 && unit < 4; unit++ {
		value /= 1024
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", value), ".0") + []string{"", "Ki", "Mi", "Gi", "Ti"}[unit]
}

// orEmpty keeps a list from being null in JSON.
func orEmpty[T any](list []T) []T { return append([]T{}, list...) }

func progress(text string) { fmt.Fprintln(os.Stderr, printable.Line(text)) }

// brief writes a duration with no more precision than a glance needs.
func brief(d time.Duration) string {
	switch d = max(d, 0); {
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh", d/time.Hour)
	default:
		return fmt.Sprintf("%dd", d/(24*time.Hour))
	}
}
