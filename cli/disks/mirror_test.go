package disks

import (
	"context"
	"testing"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/nodetest"
)

type mirroredNode struct {
	diskNode
	running bool
}

func (n mirroredNode) GetMirror(context.Context, *nodev1.GetMirrorRequest) (*nodev1.GetMirrorResponse, error) {
	return &nodev1.GetMirrorResponse{Running: n.running, Halves: []*nodev1.MirrorHalf{
		{Disk: "sda", Serial: "OLD", State: "stale"},
		{Disk: "sdb", Serial: "NEW", State: "current"},
	}}, nil
}

func (n mirroredNode) RebuildMirror(
	_ context.Context, r *nodev1.RebuildMirrorRequest,
) (*nodev1.RebuildMirrorResponse, error) {
	n.Record("rebuild " + r.GetId())
	return &nodev1.RebuildMirrorResponse{}, nil
}

func (n mirroredNode) UseMirrorHalf(
	_ context.Context, r *nodev1.UseMirrorHalfRequest,
) (*nodev1.UseMirrorHalfResponse, error) {
	n.Record("use " + r.GetDisk())
	return &nodev1.UseMirrorHalfResponse{}, nil
}

func TestAHalfIsOverwrittenOrUsedOnlyWithConsent(t *testing.T) {
	fake := nodetest.NewCluster(t)
	a, b := diskNode{nodetest.Controller("a")}, diskNode{nodetest.Worker("b")}
	fake.Add(mirroredNode{a, true}, mirroredNode{b, false})
	running, refusing := fake.Conn(), fake.Conn()
	nodetest.WantError(t, Rebuild(t.Context(), running, "sda"), "say which node")

	running.Node, running.UI.Yes = "a", false
	refusing.Node, refusing.UI.Yes = "b", false
	nodetest.WantError(t, Rebuild(t.Context(), running, "sda"), "pass --yes")
	nodetest.WantError(t, UseHalf(t.Context(), refusing, "sda"), "pass --yes")

	running.UI.Yes, refusing.UI.Yes = true, true
	nodetest.WantError(t, Rebuild(t.Context(), running, "/dev/sdb"), "nothing was changed")
	nodetest.WantError(t, UseHalf(t.Context(), running, "sda"), "its mirror is running")
	nodetest.WantError(t, UseHalf(t.Context(), refusing, "sdz"), "is not one half")
	nodetest.Must(t, Rebuild(t.Context(), running, "sda"))
	nodetest.Must(t, UseHalf(t.Context(), refusing, "old"))
	fake.WantEvents("a: rebuild as-examined", "b: use sda")
}
