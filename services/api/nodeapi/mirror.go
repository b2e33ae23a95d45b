package nodeapi

import (
	"context"
	"errors"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/services/node/power"
	"github.com/keelson-os/keelson/storage/disk"
)

func (m machineServer) checkMirrored() error {
	switch {
	case m.api.DiskKeys == nil:
		return errNoDisk
	case m.api.Mirror == nil:
		return refusal(errors.New(`its system disk is not a mirror; "keelson media --mirror" installs one`))
	}
	return nil
}

func (m machineServer) GetMirror(context.Context, *nodev1.GetMirrorRequest) (*nodev1.GetMirrorResponse, error) {
	if err := m.checkMirrored(); err != nil {
		return nil, err
	}
	reply := &nodev1.GetMirrorResponse{Running: m.api.Mirror.Refusal == nil}
	for _, h := range m.api.Mirror.Halves() {
		reply.Halves = append(reply.Halves, &nodev1.MirrorHalf{
			Disk:   h.Drive.Name,
			Serial: h.Drive.Serial,
			Model:  h.Drive.Model,
			State:  string(h.State),
			Detail: h.Detail,
		})
	}
	return reply, nil
}

// RebuildMirror uses the service's context, so that it goes on if its caller hangs up.
func (m machineServer) RebuildMirror(
	_ context.Context, request *nodev1.RebuildMirrorRequest,
) (*nodev1.RebuildMirrorResponse, error) {
	if err := m.checkMirrored(); err != nil {
		return nil, err
	}
	machineID, err := m.machineIDForDisks()
	if err != nil {
		return nil, err
	}
	rebuild := func(target *disk.Disk) error { return m.api.Mirror.Rebuild(m.service, target) }
	if err := m.api.DiskKeys.Disks.Overwrite(m.service, machineID, request.GetId(), rebuild); err != nil {
		return nil, refusal(err)
	}
	return &nodev1.RebuildMirrorResponse{}, nil
}

func (m machineServer) UseMirrorHalf(
	_ context.Context, request *nodev1.UseMirrorHalfRequest,
) (*nodev1.UseMirrorHalfResponse, error) {
	if err := m.checkMirrored(); err != nil {
		return nil, err
	}
	if request.GetBootId() != m.api.BootID {
		return nil, invalid(reason.WrongBootID.New("the boot ID is not this node's, so nothing was changed"))
	}
	if err := m.api.Mirror.UseHalf(request.GetDisk()); err != nil {
		return nil, refusal(err)
	}
	m.api.Power.Ask(power.Reboot) // it runs neither etcd nor pods
	return &nodev1.UseMirrorHalfResponse{}, nil
}

func mirrorWarnings(all []error) (found []condition) {
	for _, err := range all {
		found = append(found, condition{code: reason.Of(err), message: err.Error()})
	}
	return found
}
