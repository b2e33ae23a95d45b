package process

import (
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A process has one reaper.
var reaper = NewReaper("")

func shell(t *testing.T, script string, files ...*os.File) *Process {
	p, err := reaper.Start(Spec{Path: "/bin/sh", Args: []string{"sh", "-c", script}, Files: files})
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestEachStarterGetsItsOwnStatusAndOrphansAreReaped(t *testing.T) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		t.Fatal(err)
	}
	var all sync.WaitGroup
	for code := 1; code <= 50; code++ {
		p := shell(t, fmt.Sprintf("sleep 0.1 & exit %d", code))
		all.Go(func() {
			if err := p.Wait(); err == nil || err.Error() != fmt.Sprintf("exited with status %d", code) {
				t.Errorf("process %d: %v", code, err)
			}
		})
	}
	all.Wait()
	reaper.AwaitChildless()
}

func TestAProcessThatIgnoresSIGTERMIsKilled(t *testing.T) {
	output, input, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer output.Close()
	defer input.Close()
	p := shell(t, `trap "" TERM; echo; exec sleep 600`, output, input)
	if _, err := output.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	p.Stop(10 * time.Millisecond)
	if p.Wait().Error() != "killed by SIGKILL" {
		t.Errorf("it %v", p.Wait())
	}
}
