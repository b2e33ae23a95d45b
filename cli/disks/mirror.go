package disks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/storage/mirror"
)

// HalvesHeader names the columns of a [Half].
const HalvesHeader = "DISK SERIAL MODEL STATE DETAIL"

// A Half is one disk of a node's mirror.
type Half struct {
	Disk   string `json:"disk"`
	Serial string `json:"serial"`
	Model  string `json:"model"`
	State  string `json:"state"`
	Detail string `json:"detail"`
}

// Cells returns the half's row.
func (h Half) Cells() []string { return []string{h.Disk, h.Serial, h.Model, h.State, h.Detail} }

func (h Half) String() string { return fmt.Sprintf("%s (serial=%q) %s", h.Disk, h.Serial, h.Detail) }

// isNamed reports whether a user means this half by a device or a serial number.
func (h Half) isNamed(name string) bool {
	isDevice := h.Disk == strings.TrimPrefix(name, "/dev/")
	return h.Disk != "" && name != "" && (isDevice || strings.EqualFold(h.Serial, name))
}

func halvesOf(ctx context.Context, s *conn.Session) (halves []Half, running bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, conn.CallTimeout)
	defer cancel()
	reply, err := s.Machine().GetMirror(ctx, &nodev1.GetMirrorRequest{})
	for _, h := range reply.GetHalves() {
		halves = append(halves, Half{
			Disk:   h.GetDisk(),
			Serial: h.GetSerial(),
			Model:  h.GetModel(),
			State:  h.GetState(),
			Detail: h.GetDetail(),
		})
	}
	return halves, reply.GetRunning(), err
}

// Halves returns the disks of a node's mirror.
func Halves(ctx context.Context, cluster conn.Cluster) (halves []Half, err error) {
	err = cluster.OnOneNode(ctx, func(ctx context.Context, s *conn.Session) (err error) {
		halves, _, err = halvesOf(ctx, s)
		return err
	})
	return halves, err
}

// Rebuild shows what a disk holds, and makes it the mirror's second half if the user agrees.
func Rebuild(ctx context.Context, cluster conn.Cluster, name string) error {
	return cluster.OnOneNode(ctx, func(ctx context.Context, s *conn.Session) error {
		halves, _, err := halvesOf(ctx, s)
		if err != nil {
			return err
		}
		for _, h := range halves {
			if h.isNamed(name) && (h.State == string(mirror.Current) || h.State == string(mirror.Rebuilding)) {
				return fmt.Errorf("nothing was changed, since %s", h)
			}
		}
		disk, err := examine(ctx, s, name)
		if err != nil {
			return err
		}
		cluster.UI.Progress(s.Node.Name + " has " + disk.GetDescription() + ".")
		if i := slices.IndexFunc(halves, func(h Half) bool { return h.isNamed(name) }); i >= 0 {
			cluster.UI.Progress("It was a half of this mirror, and " + halves[i].Detail + ".")
		}
		if err := cluster.UI.Confirm(ctx, "overwrites all of that disk with a copy of the system disk"); err != nil {
			return err
		}
		if _, err := s.Machine().RebuildMirror(ctx, &nodev1.RebuildMirrorRequest{Id: disk.GetId()}); err != nil {
			return err
		}
		cluster.UI.Progress(s.Node.Name + `: the rebuild has begun; "keelson disks mirror" shows how far it has got`)
		return nil
	})
}

// UseHalf has a node that has refused to start its mirror restart from one half, if the user agrees.
func UseHalf(ctx context.Context, cluster conn.Cluster, name string) error {
	return cluster.OnOneNode(ctx, func(ctx context.Context, s *conn.Session) error {
		status, err := s.Status(ctx, &nodev1.StatusRequest{})
		if err != nil {
			return err
		}
		halves, running, err := halvesOf(ctx, s)
		if err != nil {
			return err
		}
		if running {
			return errors.New("its mirror is running; to go on with another half, start it with only that one")
		}
		named := slices.DeleteFunc(halves, func(h Half) bool { return !h.isNamed(name) })
		if len(named) != 1 {
			return fmt.Errorf(`%q is not one half of its mirror; "keelson disks mirror" lists them`, name)
		}
		cluster.UI.Progress(named[0].String() + ".")
		const what = "restarts the node from that disk alone, without whatever was written only to the other"
		if err := cluster.UI.Confirm(ctx, what); err != nil {
			return err
		}
		request := &nodev1.UseMirrorHalfRequest{Disk: named[0].Disk, BootId: status.GetBootId()}
		if _, err := s.Machine().UseMirrorHalf(ctx, request); err != nil {
			return err
		}
		cluster.UI.Progress(s.Node.Name + " is restarting from " + named[0].Disk)
		return nil
	})
}
