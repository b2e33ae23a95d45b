package netlinkfeed

import (
	"context"
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAFeedYieldsEachDatagramAndEndsWithItsContext(t *testing.T) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	kernel := os.NewFile(uintptr(fds[0]), "kernel")
	defer kernel.Close()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	feed := newFeed(ctx, os.NewFile(uintptr(fds[1]), "feed"))

	for _, want := range []string{"a long datagram", "short"} {
		if _, err := kernel.WriteString(want); err != nil {
			t.Fatal(err)
		}
		if got, err := feed.Next(); err != nil || string(got) != want {
			t.Errorf("got %q, want %q: %v", got, want, err)
		}
	}
	cancel()
	if _, err := feed.Next(); !errors.Is(err, context.Canceled) {
		t.Errorf("after its end the feed gives %v", err)
	}
}
