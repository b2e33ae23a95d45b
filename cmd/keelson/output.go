package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/keelson-os/keelson/printable"
)

// A format is the value of -o.
type format string

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(text string) error {
	if text != "table" && text != "json" {
		return errors.New("use table or json")
	}
	*f = format(text)
	return nil
}

// report makes a command that prints rows, as a table or as a JSON array. Rows
// that come with an error are still printed.
func report[Row interface{ cells() []string }](use, short, header string, fetch func(ctx context.Context, args []string) ([]Row, error)) *cobra.Command {
	output := format("table")
	cmd := command(use, short, func(ctx context.Context, args []string) error {
		rows, err := fetch(ctx, args)
		if err != nil && len(rows) == 0 {
			return err
		}
		if output == "json" {
			encoder := json.NewEncoder(os.Stdout)
			encoder.SetIndent("", "  ")
			encoder.SetEscapeHTML(false)
			return errors.Join(err, encoder.Encode(orEmpty(rows)))
		}
		return errors.Join(err, printTable(header, rows))
	})
	cmd.Flags().VarP(&output, "output", "o", "table or json")
	return cmd
}

// annotated is a row that has more to say below the table.
type annotated interface{ notes() []string }

func printTable[Row interface{ cells() []string }](header string, rows []Row) error {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, strings.ReplaceAll(header, " ", "\t"))
	var notes []string
	for _, row := range rows {
		cells := row.cells()
		for i, cell := range cells {
			cells[i] = printable.Line(strings.Join(strings.Fields(cell), " "))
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

// confirm returns nil if the user agrees to what is described.
func (c *cli) confirm(ctx context.Context, consequence string) error {
	if c.yes {
		return nil
	}
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return fmt.Errorf("this %s; pass --yes to go ahead", consequence)
	}
	fmt.Fprintf(os.Stderr, "This %s. Go ahead? [y/N] ", consequence)
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	return errors.New("nothing was changed")
}
