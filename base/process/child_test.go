package process

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/logs"
)

const (
	self      = "/proc/self/exe"
	childName = "test-child"
)

var repeat = Task[string, string]{Name: "test-task"}

// TestMain is also the main function of the test's children.
func TestMain(m *testing.M) {
	switch os.Args[0] {
	case childName:
		os.Exit(runChild(os.Getenv("SOCKETS"), obey, func() ([]byte, error) { return []byte("metrics"), nil }))
	case repeat.Name:
		repeat.Main(answerRepeat)
	}
	m.Run()
}

func obey(_ context.Context, link *Link[string, string], order string) error {
	if err := link.Send("begun"); err != nil {
		return err
	}
	if order == "fail" {
		return reason.ServiceDegraded.New("out of luck")
	}
	time.Sleep(time.Hour) // it is stuck, and reads nothing more
	return nil
}

func answerRepeat(request string, answer func(string, error)) {
	switch request {
	case "crash":
		panic("out of luck")
	case "fail":
		answer("", reason.ServiceDegraded.New("out of luck"))
	case "hang":
		time.Sleep(time.Hour)
	}
	answer(strings.Repeat(request, 2*maxOutput), nil)
}

// supervise starts a child with an order. It returns once the child's first message has come.
func supervise(t *testing.T, sockets, order string) (ended <-chan error) {
	result, begun := make(chan error, 1), make(chan string, 1)
	child := Child[string, string]{Name: childName, Log: "child", Path: self, Env: []string{"SOCKETS=" + sockets}}
	child.Grace = time.Second
	child.Talk = func(_ context.Context, link *Link[string, string]) error {
		message, err := link.ask(order)
		begun <- message
		if err != nil {
			return err
		}
		_, err = link.Receive()
		return err
	}
	graphtest.Run(t, graph.Service{Name: "parent", Run: func(ctx context.Context) error {
		result <- child.Supervise(ctx, reaper, &logs.Store{})
		return nil
	}})
	if message := <-begun; message != "begun" {
		t.Fatalf("the child said %q, and ended with %v", message, <-result)
	}
	return result
}

func TestAChildsFailureKeepsItsTextAndItsCode(t *testing.T) {
	err := <-supervise(t, t.TempDir(), "fail")
	if reason.Of(err) != reason.ServiceDegraded || !strings.Contains(err.Error(), "status 1: out of luck") {
		t.Errorf("the error is %q, with the code %q", err, reason.Of(err))
	}
}

func TestAStuckChildGivesMetricsAndProfiles(t *testing.T) {
	sockets := t.TempDir()
	supervise(t, sockets, "hang")
	if metrics, err := (query{}).send(t.Context(), sockets, childName); string(metrics) != "metrics" {
		t.Errorf("the metrics are %q; error: %v", metrics, err)
	}
	goroutines := query{Profile: &ProfileRequest{Kind: "goroutine"}}
	if profile, err := goroutines.send(t.Context(), sockets, childName); len(profile) == 0 {
		t.Errorf("there is no profile: %v", err)
	}
	if _, err := goroutines.send(t.Context(), sockets, "another"); err == nil {
		t.Error("a process that does not run gave a profile")
	}

	// Only one CPU profile can be taken at a time, so the second shows that the first has been abandoned.
	cpu := func(ctx context.Context, d time.Duration) error {
		_, err := query{Profile: &ProfileRequest{Kind: "cpu", Duration: d}}.send(ctx, sockets, childName)
		return err
	}
	impatient, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if err := cpu(impatient, maxProfileDuration); err == nil {
		t.Error("a profile of ten minutes came at once")
	}
	graphtest.Eventually(t, time.Minute, func() error { return cpu(t.Context(), time.Millisecond) })
}

func TestATaskMayReplyWithMoreThanItCouldPrint(t *testing.T) {
	reply, err := repeat.Run(t.Context(), reaper, self, "x")
	if err != nil || len(reply) != 2*maxOutput {
		t.Errorf("the reply has %d bytes; error: %v", len(reply), err)
	}
}

func TestATasksErrorIsToldFromItsCrash(t *testing.T) {
	_, err := repeat.Run(t.Context(), reaper, self, "fail")
	if _, exited := errors.AsType[ExitError](err); exited || reason.Of(err) != reason.ServiceDegraded {
		t.Errorf("an error became %q, with the code %q", err, reason.Of(err))
	}
	_, err = repeat.Run(t.Context(), reaper, self, "crash")
	if _, exited := errors.AsType[ExitError](err); !exited || !strings.Contains(err.Error(), "out of luck") {
		t.Errorf("a crash became %q", err)
	}
	if _, err := repeat.Run(t.Context(), reaper, "/bin/true", "x"); err == nil {
		t.Error("a program that did not answer counts as a success")
	}
}

func TestATaskEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := repeat.Run(ctx, reaper, self, "hang"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("the error is %v", err)
	}
}

func TestWhichProfilesCanBeTaken(t *testing.T) {
	for request, valid := range map[ProfileRequest]bool{
		{Kind: "heap"}:                       true,
		{Kind: "cpu", Duration: time.Second}: true,
		{Kind: "cpu"}:                        false,
		{Kind: "cpu", Duration: time.Hour}:   false,
		{Kind: "mutex"}:                      false,
	} {
		if err := request.Check(); (err == nil) != valid {
			t.Errorf("%+v: %v", request, err)
		}
	}
}
