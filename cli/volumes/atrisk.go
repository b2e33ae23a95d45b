package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
)

// presentVolumes gives up soon, since it is asked on the way to mending a cluster that may have no quorum.
func (c *cli) presentVolumes(ctx context.Context) (localpv.Inventory, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, inventory, err := c.inventory(ctx)
	return inventory, plain(err)
}

// nameClaimsOn prints a node's volumes under a heading, or that they cannot be known. It returns those it has named.
func (c *cli) nameClaimsOn(ctx context.Context, node, heading string) []localpv.Volume {
	inventory, err := c.presentVolumes(ctx)
	if err != nil {
		progress(fmt.Sprintf("It cannot be known which claims have data on %s: %v", node, err))
		return nil
	}
	for _, line := range claimsOn(inventory, node, heading) {
		progress(line)
	}
	return slices.DeleteFunc(inventory.Volumes, func(v localpv.Volume) bool { return v.Node != node })
}

// claimsOn has the volumes of an earlier machine of that name too, since this one may have been given its disks.
func claimsOn(inventory localpv.Inventory, node, heading string) []string {
	lines := listed(node+": "+heading, inventory.Volumes, func(v localpv.Volume) bool { return v.Node == node })
	if len(lines) == 0 {
		lines = []string{node + ": the cluster knows of no local volume on it"}
	}
	if report, reported := inventory.Reports[node]; !reported {
		lines = append(lines, node+": it has not told the cluster of its folders, so orphaned volumes cannot be known")
	} else if report.Unlisted > 0 {
		lines = append(lines, fmt.Sprintf("  and %d more orphaned volumes", report.Unlisted))
	}
	return lines
}

// nameClaimsOfReset also looks at the machine itself, since one that is reset is often no longer part of the cluster.
func (c *cli) nameClaimsOfReset(ctx context.Context, s *session) {
	node := s.status.GetName()
	if node == "" {
		progress("It cannot be known which claims have data on this machine, since it has not read its state.")
		return
	}
	known := c.nameClaimsOn(ctx, node, "A reset destroys the data of these volumes:")
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	others := unnamedFolders(known, func(path string) []*nodev1.File {
		reply, _ := s.Host().Inspect(ctx, &nodev1.InspectRequest{View: "files", Path: path}) // it may not be there
		return reply.GetFiles()
	})
	if len(others) > 0 {
		progress(node + ": A reset destroys the data in these folders, whose claims cannot be known:")
	}
	for _, path := range others {
		progress("  " + path)
	}
}

// unnamedFolders returns the paths of a machine's volumes that are not among those known.
func unnamedFolders(known []localpv.Volume, list func(path string) []*nodev1.File) []string {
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

// listed returns a heading and a line for each volume that is picked, or nothing.
func listed(heading string, volumes []localpv.Volume, picks func(localpv.Volume) bool) []string {
	var lines []string
	for _, v := range volumes {
		if picks(v) {
			lines = append(lines, "  "+describeVolume(v))
		}
	}
	if len(lines) == 0 {
		return nil
	}
	return append([]string{heading}, lines...)
}
