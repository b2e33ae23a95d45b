package main

import (
	"bytes"
	"errors"
	"io"
	"os"

	"golang.org/x/term"

	"github.com/keelson-os/keelson/base/printable"
)

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// A guard keeps control characters from a terminal. To a file or a pipe it passes bytes as they are.
type guard struct {
	out     *os.File
	escapes bool
	rest    []byte
}

func guarded(out *os.File) io.WriteCloser { return &guard{out: out, escapes: isTerminal(out)} }

func (g *guard) Write(data []byte) (int, error) {
	if !g.escapes {
		return g.out.Write(data)
	}
	g.rest = append(g.rest, data...)
	for line, rest, whole := bytes.Cut(g.rest, []byte("\n")); whole; line, rest, whole = bytes.Cut(g.rest, []byte("\n")) {
		if _, err := g.out.WriteString(printable.Line(string(line)) + "\n"); err != nil {
			return 0, err
		}
		g.rest = rest
	}
	return len(data), nil
}

// Close writes a last line that has no end.
func (g *guard) Close() error {
	_, err := g.out.WriteString(printable.Line(string(g.rest)))
	return err
}

// printFile is for text that may be saved, and read again.
func printFile(text string) error {
	out := guarded(os.Stdout)
	_, err := io.WriteString(out, text)
	return errors.Join(err, out.Close())
}
