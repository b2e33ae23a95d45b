package keys

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/storage/keyring"
)

var errCannotPrepare = errors.New("its release cannot be prepared for a firmware update; upgrade it first")

// PrepareFirmwareUpdate lets the disks of the selected node, or else of every node, open after one change of the
// firmware's keys within that time.
func PrepareFirmwareUpdate(ctx context.Context, cluster conn.Cluster, within time.Duration) error {
	if err := keyring.CheckPreparation(within); err != nil {
		return err
	}
	nodes, err := cluster.Targets(ctx)
	if err != nil {
		return err
	}
	if len(nodes) > 1 {
		const format = "lets whoever holds one of the %d machines read its disks, until its firmware is updated or " +
			"it has run for %s"
		if err := cluster.UI.Confirm(ctx, fmt.Sprintf(format, len(nodes), ui.Duration(within))); err != nil {
			return err
		}
	}
	request := &nodev1.PrepareFirmwareUpdateRequest{Within: durationpb.New(within)}
	return sendPreparation(ctx, cluster, request,
		"prepared; update its firmware and start it, with Secure Boot on, within "+ui.Duration(within))
}

// CancelFirmwareUpdate takes a preparation back, on the selected node or else on every node.
func CancelFirmwareUpdate(ctx context.Context, cluster conn.Cluster) error {
	return sendPreparation(ctx, cluster, &nodev1.PrepareFirmwareUpdateRequest{},
		"its disks open only with the firmware's present keys")
}

func sendPreparation(
	ctx context.Context, cluster conn.Cluster, request *nodev1.PrepareFirmwareUpdateRequest, done string,
) error {
	return cluster.OnEach(ctx, conn.Bounded(func(ctx context.Context, s *conn.Session) error {
		reply, err := s.Machine().PrepareFirmwareUpdate(ctx, request)
		switch {
		case status.Code(err) == codes.Unimplemented:
			return errCannotPrepare
		case err != nil:
			return err
		case reply.GetNeedless():
			cluster.UI.Progress(s.Node.Name + ": nothing to do, since its disks do not depend on the firmware's keys")
		default:
			cluster.UI.Progress(s.Node.Name + ": " + done)
		}
		return nil
	}))
}
