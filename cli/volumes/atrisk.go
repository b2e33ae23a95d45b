package volumes

import (
	"context"
	"fmt"
	"slices"
	"strings"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
)

// presentVolumes gives up soon, since it is asked on the way to repairing a cluster that may have no quorum.
func presentVolumes(ctx context.Context, cluster conn.Cluster) (localpv.Inventory, error) {
	ctx, cancel := context.WithTimeout(ctx, conn.CallTimeout)
	defer cancel()
	_, inventory, err := takeInventory(ctx, cluster)
	return inventory, conn.Plain(err)
}

// ListAtRisk shows the user a node's volumes under a heading, or that they cannot be known. It returns those shown.
func ListAtRisk(ctx context.Context, cluster conn.Cluster, node, heading string) []localpv.Volume {
	inventory, err := presentVolumes(ctx, cluster)
	if err != nil {
		cluster.UI.Progress(fmt.Sprintf("It cannot be known which claims have data on %s: %v", node, err))
		return nil
	}
	for _, line := range claimsOn(inventory, node, heading) {
		cluster.UI.Progress(line)
	}
	return slices.DeleteFunc(inventory.Volumes, func(v localpv.Volume) bool { return v.Node != node })
}

// claimsOn lists the volumes of an earlier machine of that name too, since this one may have been given its disks.
func claimsOn(inventory localpv.Inventory, node, heading string) []string {
	lines := section(node+": "+heading, inventory.Volumes, func(v localpv.Volume) bool { return v.Node == node })
	if len(lines) == 0 {
		lines = []string{node + ": the cluster knows of no local volume on it"}
	}
	report, reported := inventory.Reports[node]
	if !reported {
		lines = append(lines, node+": it has not reported its directories, so orphaned volumes cannot be known")
	}
	if report.Unlisted > 0 {
		lines = append(lines, fmt.Sprintf("  and %d more orphaned volumes", report.Unlisted))
	}
	return lines
}

// ListAtRiskOfReset shows the user the volumes that a reset of the session's node destroys. It also looks at the
// machine itself, since one that is reset is often no longer part of the cluster.
func ListAtRiskOfReset(ctx context.Context, cluster conn.Cluster, s *conn.Session) {
	node := s.LastStatus.GetName()
	if node == "" {
		cluster.UI.Progress("It cannot be known which claims have data on this machine, " +
			"since it has not read its state.")
		return
	}
	known := ListAtRisk(ctx, cluster, node, "A reset destroys the data of these volumes:")
	ctx, cancel := context.WithTimeout(ctx, conn.CallTimeout)
	defer cancel()
	list := func(path string) []*nodev1.File {
		reply, _ := s.Host().Inspect(ctx, &nodev1.InspectRequest{View: "files", Path: path}) // it may not be there
		return reply.GetFiles()
	}
	others := unknownDirectories(known, list)
	if len(others) > 0 {
		cluster.UI.Progress(node + ": A reset destroys the data in these directories, whose claims cannot be known:")
	}
	for _, path := range others {
		cluster.UI.Progress("  " + path)
	}
	if paths := hostPathsInUse(list); len(paths) > 0 {
		cluster.UI.Progress(node + ": A reset destroys all that pods keep in host paths, in /var and in " +
			strings.Join(paths, ", "))
	}
}

// hostPathsInUse returns the writable directories outside /var that hold more than the node has put there.
func hostPathsInUse(list func(path string) []*nodev1.File) []string {
	var paths []string
	for _, p := range layout.HostPaths() {
		isPods := func(file *nodev1.File) bool {
			path := p.Path + "/" + file.GetName()
			plugins, below := layout.AllCNIPlugins, path+"/"
			return !slices.Contains(layout.KeptEmpty(), path) && !strings.HasPrefix(plugins, below)
		}
		isSettings := p.Needed && strings.HasPrefix(p.Path, "/etc/")
		if !isSettings && slices.ContainsFunc(list(p.Stored), isPods) {
			paths = append(paths, p.Path)
		}
	}
	return paths
}

// unknownDirectories returns the paths of a machine's volumes that are not among those known.
func unknownDirectories(known []localpv.Volume, list func(path string) []*nodev1.File) []string {
	disks := []string{""}
	for _, mount := range list(layout.FurtherDisks) {
		disks = append(disks, mount.GetName())
	}
	var paths []string
	for _, disk := range disks {
		for _, file := range list(localpv.Dir(disk)) {
			isIt := func(v localpv.Volume) bool { return v.Name == file.GetName() && v.Disk == disk }
			if strings.HasPrefix(file.GetMode(), "d") && !slices.ContainsFunc(known, isIt) {
				paths = append(paths, localpv.Dir(disk)+"/"+file.GetName())
			}
		}
	}
	return paths
}

// section returns a heading and a line for each volume that is picked, or nothing.
func section(heading string, volumes []localpv.Volume, picks func(localpv.Volume) bool) []string {
	var lines []string
	for _, v := range volumes {
		if picks(v) {
			lines = append(lines, "  "+describe(v))
		}
	}
	if len(lines) == 0 {
		return nil
	}
	return append([]string{heading}, lines...)
}
