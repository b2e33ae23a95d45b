package inspect

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/ui"
)

// Debug runs a privileged container on a node, joined to this process's standard streams, and returns its exit status.
// The container gets a terminal if the user has one.
func Debug(ctx context.Context, s *conn.Session, image string, command []string) (exitStatus uint32, err error) {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	stream, err := s.Host().Debug(ctx)
	if err != nil {
		return 0, err
	}
	terminal := ui.IsTerminal(os.Stdin) && ui.IsTerminal(os.Stdout)
	if terminal {
		before, err := term.MakeRaw(int(os.Stdin.Fd()))
		if err != nil {
			return 0, err
		}
		defer func() { _ = term.Restore(int(os.Stdin.Fd()), before) }() // it fails only if the terminal has gone
	}
	go sendInput(ctx, stream, &nodev1.DebugRequest{Image: image, Command: command, Terminal: terminal})
	for {
		reply, err := stream.Recv()
		if err != nil {
			return 0, err
		}
		_, _ = os.Stderr.Write(reply.GetErrors()) // there is nowhere to report a failure
		if _, err := os.Stdout.Write(reply.GetOutput()); err != nil {
			return 0, err
		}
		if reply.ExitStatus != nil {
			return reply.GetExitStatus(), nil
		}
	}
}

// sendInput sends the first request, and then what is typed and each new size of the terminal.
// If the stream breaks, the receiving side reports why.
func sendInput(ctx context.Context, stream nodev1.Host_DebugClient, first *nodev1.DebugRequest) {
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	typed := make(chan []byte)
	go readInput(ctx, typed)
	next := first
	for {
		if first.GetTerminal() && next.Input == nil {
			addSize(next)
		}
		if err := stream.Send(next); err != nil {
			return
		}
		select {
		case input, open := <-typed:
			if !open {
				_ = stream.CloseSend()
				return
			}
			next = &nodev1.DebugRequest{Input: input}
		case <-resized:
			next = &nodev1.DebugRequest{}
		}
	}
}

func addSize(request *nodev1.DebugRequest) {
	if columns, rows, err := term.GetSize(int(os.Stdout.Fd())); err == nil {
		request.Columns, request.Rows = uint32(columns), uint32(rows)
	}
}

func readInput(ctx context.Context, typed chan<- []byte) {
	defer close(typed)
	for ctx.Err() == nil {
		data := make([]byte, 16<<10)
		n, err := os.Stdin.Read(data)
		if err != nil {
			return
		}
		typed <- data[:n]
	}
}
