package ui

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/keelson-os/keelson/base/printable"
)

// IsTerminal reports whether a file is a terminal.
func IsTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// Guard returns a writer that keeps control characters from a terminal. To a file or a pipe it passes bytes as they
// are. Close writes a last line that has no end, and leaves out open.
func Guard(out *os.File) io.WriteCloser { return &guard{out: out, escapes: IsTerminal(out)} }

type guard struct {
	out     io.Writer
	escapes bool
	// partial is the start of a line whose end has not been written yet.
	partial []byte
}

func (g *guard) Write(data []byte) (int, error) {
	if !g.escapes {
		return g.out.Write(data)
	}
	g.partial = append(g.partial, data...)
	for {
		line, rest, whole := bytes.Cut(g.partial, []byte("\n"))
		if !whole {
			return len(data), nil
		}
		if _, err := io.WriteString(g.out, printable.Line(string(line))+"\n"); err != nil {
			return 0, err
		}
		g.partial = rest
	}
}

func (g *guard) Close() error {
	_, err := io.WriteString(g.out, printable.Line(string(g.partial)))
	return err
}

// WriteFile writes text that may be saved and read again, and so escapes it only for a terminal.
func WriteFile(out *os.File, text string) error {
	guarded := Guard(out)
	_, err := io.WriteString(guarded, text)
	return errors.Join(err, guarded.Close())
}

// WriteText writes lines for a person to read, and always escapes them.
func WriteText(out io.Writer, text string) {
	for line := range strings.Lines(text) {
		fmt.Fprintln(out, printable.Line(strings.TrimSuffix(line, "\n")))
	}
}
