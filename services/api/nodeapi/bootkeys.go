package nodeapi

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc/codes"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/image/signing"
	"github.com/keelson-os/keelson/kernel/efi"
	"github.com/keelson-os/keelson/services/node/bootkeys"
	"github.com/keelson-os/keelson/services/node/identity"
)

func (m machineServer) checkHasBootKeys() error {
	if m.api.BootKeys == nil {
		return errNoDisk
	}
	if m.self() == nil {
		return m.unavailable(identity.Name)
	}
	return nil
}

func (m machineServer) GetBootKeys(context.Context, *nodev1.GetBootKeysRequest) (*nodev1.GetBootKeysResponse, error) {
	if err := m.checkHasBootKeys(); err != nil {
		return nil, err
	}
	firmware, stale, err := m.api.BootKeys.Inspect(m.owner())
	if err != nil {
		return nil, refusal(err)
	}
	reply := &nodev1.GetBootKeysResponse{
		StaleFiles: stale,
		Unfinished: m.api.DiskKeys.Keyring.Status().InTransition,
		RestartDue: m.api.BootKeys.RestartDue(),
	}
	for _, v := range signing.Variables() {
		reply.Variables = append(reply.Variables, &nodev1.FirmwareVariable{Name: string(v), Data: firmware[v]})
	}
	return reply, nil
}

func (m machineServer) ReadBootFile(
	request *nodev1.ReadBootFileRequest, stream nodev1.Machine_ReadBootFileServer,
) error {
	if err := m.checkHasBootKeys(); err != nil {
		return err
	}
	program, err := m.api.BootKeys.Read(request.GetName())
	if err != nil {
		return fileStatus(err)
	}
	for chunk := range slices.Chunk(program, chunkSize) {
		if err := stream.Send(&nodev1.Chunk{Data: chunk}); err != nil {
			return err
		}
	}
	return nil
}

func (m machineServer) ReplaceBootKeys(
	ctx context.Context, request *nodev1.ReplaceBootKeysRequest,
) (*nodev1.ReplaceBootKeysResponse, error) {
	if err := m.checkHasBootKeys(); err != nil {
		return nil, err
	}
	err := m.api.BootKeys.Apply(ctx, m.owner(), bootkeys.Change{
		Before:     toSettings(request.GetBefore()),
		Signatures: request.GetSignatures(),
		After:      toSettings(request.GetAfter()),
	})
	if errors.Is(err, bootkeys.ErrUnchanged) {
		return nil, withStatus(codes.Aborted, err)
	}
	return &nodev1.ReplaceBootKeysResponse{}, refusal(err)
}

func toSettings(variables []*nodev1.FirmwareVariable) []signing.Setting {
	var settings []signing.Setting
	for _, v := range variables {
		settings = append(settings, signing.Setting{Variable: efi.Variable(v.GetName()), Data: v.GetData()})
	}
	return settings
}
