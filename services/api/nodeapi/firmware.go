package nodeapi

import (
	"context"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/storage/keyring"
)

func (m machineServer) PrepareFirmwareUpdate(
	ctx context.Context, request *nodev1.PrepareFirmwareUpdateRequest,
) (*nodev1.PrepareFirmwareUpdateResponse, error) {
	if err := m.checkHasBootKeys(); err != nil {
		return nil, err
	}
	within := request.GetWithin().AsDuration()
	if request.GetWithin() != nil {
		if err := keyring.CheckPreparation(within); err != nil {
			return nil, invalid(err)
		}
	}
	needed, err := m.api.DiskKeys.PrepareFirmwareUpdate(ctx, within)
	if err != nil {
		return nil, refusal(err)
	}
	return &nodev1.PrepareFirmwareUpdateResponse{Needless: !needed}, nil
}
