package process

import (
	"context"
	"fmt"
	"os"
)

// A Task is work that is done in a process of its own, because it may crash the process that does it.
type Task[Request, Reply any] struct {
	// Name is the process's argv[0], by which the program knows to call [Task.Main].
	Name string
}

// Run starts the program, and returns its reply or the error that it answered with. If the process ended with no
// answer, the error wraps an [ExitError] and quotes its output.
func (t Task[Request, Reply]) Run(ctx context.Context, reaper *Reaper, program string, request Request) (Reply, error) {
	var none Reply
	link, theirs, err := linkToChild[Request, Reply]()
	if err != nil {
		return none, err
	}
	defer link.conn.Close()
	job, err := reaper.startJob(ctx, Spec{Path: program, Args: []string{t.Name}, Files: []*os.File{theirs}}, nil)
	theirs.Close()
	if err != nil {
		return none, err
	}
	reply, answerErr := link.ask(request)
	link.conn.Close() // or else a process that has not got its request would wait for good
	if _, err := job.wait(ctx); err != nil {
		return none, err
	}
	return reply, answerErr
}

// Main is the main function of the task's process. It calls work, which must call answer. That sends the reply, or
// the error if there is one, and exits. Any goroutine may call it.
func (Task[Request, Reply]) Main(work func(request Request, answer func(Reply, error))) {
	link, err := linkToParent[Reply, Request]()
	if err != nil {
		exitTask(err)
	}
	request, err := link.Receive()
	if err != nil {
		exitTask(err)
	}
	work(request, func(reply Reply, err error) {
		if err != nil {
			exitTask(link.fail(err))
		}
		exitTask(link.Send(reply))
	})
}

func exitTask(linkErr error) {
	if linkErr != nil {
		fmt.Fprintln(os.Stderr, "talk to PID 1:", linkErr)
		os.Exit(1)
	}
	os.Exit(0)
}
