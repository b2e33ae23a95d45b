package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/base/printable"
)

// confirm returns nil if the user agrees to what is described. With --yes it is still shown.
func (c *cli) confirm(ctx context.Context, consequence string) error {
	if c.yes {
		progress("This " + consequence + ".")
		return nil
	}
	return askUser(
		ctx,
		"This "+consequence+". Go ahead? [y/N] ",
		"this "+consequence+"; pass --yes to go ahead",
		"y",
		"yes",
	)
}

// askUser returns nil for one of the right answers. With no terminal to ask at, the error is otherwise.
func askUser(ctx context.Context, question, otherwise string, right ...string) error {
	if !isTerminal(os.Stdin) {
		return errors.New(otherwise)
	}
	fmt.Fprint(os.Stderr, printable.Line(question))
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		if slices.Contains(right, answer) {
			return nil
		}
	case <-ctx.Done():
	}
	return errors.New("nothing was changed")
}
