package main

import (
	"testing"

	"google.golang.org/grpc"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

// TakeWholeBackup sends the state alone, and names the volumes that have failed. With none, it is the first release.
func (n *deskNode) TakeWholeBackup(
	r *nodev1.TakeWholeBackupRequest, stream grpc.ServerStreamingServer[nodev1.TakeWholeBackupResponse],
) error {
	if n.failedVolumes == nil {
		return n.Node.TakeWholeBackup(r, stream)
	}
	chunk := &nodev1.TakeWholeBackupResponse_Chunk{Chunk: n.backup}
	if err := stream.Send(&nodev1.TakeWholeBackupResponse{Part: chunk}); err != nil {
		return err
	}
	summary := &nodev1.TakeWholeBackupResponse_Summary{Summary: &nodev1.BackupSummary{Volumes: n.failedVolumes}}
	return stream.Send(&nodev1.TakeWholeBackupResponse{Part: summary})
}

func TestOnlyAPartialBackupExitsWith3(t *testing.T) {
	d := newDesk(t)
	n := d.serve(&deskNode{failedVolumes: []*nodev1.BackupVolume{{Name: "db", Claim: "shop/db", Error: "w is down"}}})
	for line, want := range map[string]int{"backup out": 3, "backup nowhere/out": 1} {
		if _, err := d.try(line); err == nil || statusOf(err) != want {
			t.Errorf("keelson %s exits with %d: %v", line, statusOf(err), err)
		}
	}
	d.holds("out", n.backup)
}
