// Package ui is how the CLI's packages talk to the user: progress messages, questions, tables and JSON.
//
// Much of what is printed comes from a node, which may be stolen. So everything here escapes control characters,
// and other packages print such text only through this one.
package ui

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/printable"
)

// A UI reports progress and asks for confirmation. The zero value prints nothing and confirms nothing.
type UI struct {
	// Messages gets progress and questions. It must be safe for concurrent use.
	Messages io.Writer
	// Answers is the terminal that the user types at, or nil if there is none.
	Answers io.Reader
	// Yes makes Confirm succeed without asking.
	Yes bool
}

// Standard returns the UI on the process's standard error and standard input.
func Standard(yes bool) UI {
	u := UI{Messages: os.Stderr, Yes: yes}
	if IsTerminal(os.Stdin) {
		u.Answers = os.Stdin
	}
	return u
}

// Writer returns where messages go, which is never nil. It escapes nothing.
func (u UI) Writer() io.Writer {
	if u.Messages == nil {
		return io.Discard
	}
	return u.Messages
}

// Progress prints one line.
func (u UI) Progress(text string) { fmt.Fprintln(u.Writer(), printable.Line(text)) }

// Changes returns a function like Progress that skips a line if it repeats the one before. It is for polls.
func (u UI) Changes() func(text string) {
	last := ""
	return func(text string) {
		if text != last {
			last = text
			u.Progress(text)
		}
	}
}

// Confirm returns nil if the user agrees to a consequence, which completes a sentence that begins with "This".
// With Yes, the consequence is still shown.
func (u UI) Confirm(ctx context.Context, consequence string) error {
	if u.Yes {
		u.Progress("This " + consequence + ".")
		return nil
	}
	return u.Ask(ctx, Question{
		Prompt:     "This " + consequence + ". Go ahead? [y/N] ",
		NoTerminal: "this " + consequence + "; pass --yes to go ahead",
	})
}

// A Question is one that the user must answer for a command to go on.
type Question struct {
	Prompt string
	// Answer is what the user must type, in any case. If it is empty, that is "y" or "yes".
	Answer string
	// NoTerminal is the error's text if there is no terminal to ask at.
	NoTerminal string
}

// Ask returns nil if the user gives the expected answer. Yes has no effect on it.
func (u UI) Ask(ctx context.Context, q Question) error {
	if u.Answers == nil {
		return reason.NotConfirmed.New(q.NoTerminal)
	}
	accepted := []string{"y", "yes"}
	if q.Answer != "" {
		accepted = []string{strings.ToLower(q.Answer)}
	}
	_, _ = io.WriteString(u.Writer(), printable.Line(q.Prompt)) // an unseen question gets no answer
	// A read from a terminal cannot be cancelled, so it is left behind if ctx ends.
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(u.Answers).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		if slices.Contains(accepted, answer) {
			return nil
		}
	case <-ctx.Done():
	}
	return reason.NotConfirmed.New("nothing was changed")
}
