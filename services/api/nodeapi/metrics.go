package nodeapi

import (
	"bufio"
	"context"
	"errors"
	"io"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/api/metrics"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/workload/containerd"
	"github.com/keelson-os/keelson/services/workload/kubernetes"
)

func (h hostServer) Metrics(_ *nodev1.MetricsRequest, stream nodev1.Host_MetricsServer) error {
	out := bufio.NewWriterSize(chunksTo(stream), 64<<10)
	gatherErr := h.writeMetrics(stream.Context(), out)
	sendErr := out.Flush() // what could be gathered is still of use
	return errors.Join(gatherErr, sendErr)
}

// writeMetrics is the node's [metrics.Source].
func (s *server) writeMetrics(ctx context.Context, out io.Writer) error {
	snapshot := metrics.Snapshot{Status: s.status(), Services: s.statuses(), Children: []string{kubernetes.Name}}
	if member, _ := graph.Find(snapshot.Services, etcd.Name); member.State != graph.Off {
		snapshot.Children = append(snapshot.Children, etcd.Name)
	}
	if s.api.Containerd != nil {
		snapshot.Children = append(snapshot.Children, containerd.ProcessName)
	}
	if backups, ok := s.api.Backups.Peek(s.service); ok {
		snapshot.Uploads = backups.Uploads()
	}
	snapshot.Disks = s.api.DiskHealth.Reports()
	snapshot.Volumes = s.volumeBackupReport()
	if self := s.self(); self != nil {
		snapshot.Slowdown = self.Cluster.Slowdown
	}
	return metrics.Write(ctx, out, snapshot)
}
