package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

// An exitStatus is a container's, which the command passes on.
type exitStatus uint32

func (e exitStatus) Error() string { return fmt.Sprintf("the container exited with %d", uint32(e)) }

func (c *cli) debug() *cobra.Command {
	return command(
		"debug IMAGE...",
		"Run a privileged container in a node's own namespaces, without Kubernetes; a command may follow the image",
		func(ctx context.Context, args []string) error {
			return c.onNode(ctx, func(ctx context.Context, s *session) error {
				return runContainer(
					ctx,
					s,
					&nodev1.DebugRequest{
						Image:    args[0],
						Command:  args[1:],
						Terminal: isTerminal(os.Stdin) && isTerminal(os.Stdout),
					},
				)
			})
		},
	)
}

func runContainer(ctx context.Context, s *session, first *nodev1.DebugRequest) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	stream, err := s.Host().Debug(ctx)
	if err != nil {
		return err
	}
	if first.GetTerminal() {
		before, err := term.MakeRaw(int(os.Stdin.Fd()))
		if err != nil {
			return err
		}
		defer func() { _ = term.Restore(int(os.Stdin.Fd()), before) }() // if the terminal has gone, nobody minds
	}
	go sendInput(ctx, stream, first)
	for {
		reply, err := stream.Recv()
		if err != nil {
			return err
		}
		_, _ = os.Stderr.Write(reply.GetErrors())
		if _, err := os.Stdout.Write(reply.GetOutput()); err != nil {
			return err
		}
		if reply.GetExitStatus() != 0 {
			return exitStatus(reply.GetExitStatus())
		} else if reply.ExitStatus != nil {
			return nil
		}
	}
}

// sendInput leaves it to the other direction to say why the stream broke.
func sendInput(ctx context.Context, stream nodev1.Host_DebugClient, m *nodev1.DebugRequest) {
	typed, resized, terminal := make(chan []byte), make(chan os.Signal, 1), m.GetTerminal()
	signal.Notify(resized, syscall.SIGWINCH)
	go func() {
		defer close(typed)
		for ctx.Err() == nil {
			data := make([]byte, 16<<10)
			n, err := os.Stdin.Read(data)
			if err != nil {
				return
			}
			typed <- data[:n]
		}
	}()
	for open := true; open; {
		if columns, rows, err := term.GetSize(int(os.Stdout.Fd())); terminal && err == nil && m.Input == nil {
			m.Columns, m.Rows = uint32(columns), uint32(rows)
		}
		if stream.Send(m) != nil {
			return
		}
		m = &nodev1.DebugRequest{}
		select {
		case m.Input, open = <-typed:
		case <-resized:
		}
	}
	_ = stream.CloseSend()
}
