package console

import (
	"context"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson-os/keelson/base/graph"
)

func TestABlockedConsoleHoldsNobodyUp(t *testing.T) {
	reader, writer := io.Pipe()
	defer reader.Close()
	c := New(writer)
	for range 1000 {
		c.Say("a \x1b[2J b")
	}
	buf := make([]byte, 100)
	n, err := reader.Read(buf)
	if line := string(buf[:n]); !strings.HasSuffix(line, `] keelson: a \x1b[2J b`+"\n") {
		t.Errorf("the first line is %q; error: %v", line, err)
	}
}

func TestEachChangeIsToldOnceAndThenSummedUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		all := []graph.Status{
			{Name: "identity", State: graph.Running, Detail: "node-1", FirstReady: 1},
			{Name: "clock", State: graph.Starting},
			{Name: "disk", State: graph.Failed, LastError: "it is gone"},
			{Name: "watcher", State: graph.Degraded, BlockedOn: "disk"},
			{Name: "unwanted", State: graph.Off, Detail: "not here"},
		}
		var said []string
		statuses := func() ([]graph.Status, <-chan struct{}) { return all, nil }
		Narrate(ctx, statuses, func(text string) { said = append(said, text) })
		want := []string{
			"identity is running: node-1",
			"disk failed: it is gone",
			"== node-1 | no address | not ready: disk: it is gone ==",
		}
		if !slices.Equal(said, want) {
			t.Errorf("it said %q, want %q", said, want)
		}
	})
}
