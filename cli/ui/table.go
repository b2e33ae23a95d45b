package ui

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/keelson-os/keelson/base/printable"
)

// A Row is one line of a table. If it also has a method "Notes() []string", those lines are printed below the table.
type Row interface {
	Cells() []string
}

type annotated interface {
	Notes() []string
}

// WriteTable writes rows in columns. The header has the columns' names, separated by spaces.
func WriteTable[R Row](out io.Writer, header string, rows []R) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, strings.ReplaceAll(header, " ", "\t"))
	oneLine := strings.NewReplacer("\n", " ", "\t", " ")
	var notes []string
	for _, row := range rows {
		var cells []string
		for _, cell := range row.Cells() {
			cells = append(cells, printable.Line(oneLine.Replace(cell)))
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
		if a, ok := Row(row).(annotated); ok {
			notes = append(notes, a.Notes()...)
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

// WriteJSON writes rows as an array, and escapes the control characters that JSON itself lets through.
func WriteJSON[R any](out io.Writer, rows []R) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(OrEmpty(rows)); err != nil {
		return err
	}
	_, err := io.WriteString(out, printable.JSON(text.String()))
	return err
}
