package main

import (
	"context"
	"io"
	"testing"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

func TestAServiceThatCannotStartTwiceEndsTheProcessWithItsCode(t *testing.T) {
	for want, failure := range map[reason.Code]error{"Default": io.EOF, "Exact": reason.Code("Exact").Wrap(io.EOF)} {
		process, exit := context.WithCancelCause(t.Context())
		run := func(context.Context) error { return failure }
		graphtest.Run(t, adapt(graph.Service{Name: kubelink.Kubelet, Reason: "Default", Run: run}, exit))
		<-process.Done()
		if got := reason.Of(context.Cause(process)); got != want {
			t.Errorf("the process ends with the code %q, want %q", got, want)
		}
	}
}
