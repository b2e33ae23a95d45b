package volumerestore

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
)

// A receiver records each stream that its caller has closed. It has room for 4 MiB.
type receiver struct{ *nodetest.Node }

func (n receiver) RestoreVolume(stream nodev1.Recovery_RestoreVolumeServer) error {
	first, err := stream.Recv()
	var size int
	for err == nil && size <= 4<<20 {
		var next *nodev1.RestoreVolumeRequest
		next, err = stream.Recv()
		size += bytes.Count(next.GetChunk(), []byte("x"))
	}
	if !errors.Is(err, io.EOF) {
		return status.Error(codes.ResourceExhausted, "the disk is full")
	}
	record, _ := localpv.RecordFormat.Decode(first.GetRecord())
	n.Record(fmt.Sprint(first.GetName(), " of ", record.Claim, " has ", size))
	return stream.SendAndClose(&nodev1.RestoreVolumeResponse{})
}

func TestOnlyAWholeStreamIsClosedAndAFailureNamesItsSide(t *testing.T) {
	c := nodetest.NewCluster(t)
	c.Add(receiver{nodetest.Controller("a")})
	send := func(size int, end error) error {
		d := delivery{name: "pvc-db", to: localpv.Place{Node: "a"}, record: &localpv.Record{Claim: "db"}}
		return remote{c.Conn()}.send(t.Context(), d, func(to io.Writer) error {
			if _, err := to.Write(bytes.Repeat([]byte("x"), size)); err != nil {
				return err
			}
			return end
		})
	}
	nodetest.WantError(t, send(1<<20, errors.New("a pack is damaged")), "a pack is damaged")
	nodetest.WantError(t, send(32<<20, nil), "a: the disk is full")
	nodetest.Must(t, send(1<<20+1, nil))
	c.WantEvents("a: pvc-db of db has 1048577")
}

func TestANodeOfTheFirstReleaseIsNotTakenForAnEmptyOne(t *testing.T) {
	c := nodetest.NewCluster(t)
	c.Add(nodetest.Controller("a"))
	_, err := remote{c.Conn()}.disks(t.Context(), "a")
	nodetest.WantError(t, err, "upgrade it first")
}

func TestANodeIsSeenToRunAlthoughTheHomeDoesNotTrustIt(t *testing.T) {
	c := nodetest.NewCluster(t)
	a, b := nodetest.Worker("a"), nodetest.Worker("b")
	c.Add(a, b)
	b.Stop()
	nodetest.Must(t, c.Home.Edit(func(known *state.Cluster) {
		known.CAs = string(nodetest.NewCluster(t).CA.Bundle())
		known.Put(state.Node{Name: "replaced", NodeAPI: a.Address().NodeAPI})
	}))
	for node, want := range map[string]bool{"a": true, "b": false, "replaced": false, "unknown": false} {
		if got := (remote{c.Conn()}).runs(t.Context(), node, ""); got != want {
			t.Errorf("%s runs: %v", node, got)
		}
	}
}
