package nodeapi

import (
	"bytes"
	"context"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"io"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/image/signing"
	"github.com/keelson-os/keelson/kernel/efi"
	"github.com/keelson-os/keelson/services/cluster/carotation"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/bootkeys"
)

// The sizes of an image key. The upper one keeps the list of revocations small.
const minImageKeyBits, maxImageKeyBits = 2048, 4096

func toOwnerKeys(o seed.Owner) *nodev1.OwnerKeys {
	return &nodev1.OwnerKeys{
		Image:              o.Image,
		FormerImages:       o.FormerImages,
		RecoverySigning:    o.RecoverySigning,
		RecoveryEncryption: o.RecoveryEncryption,
	}
}

func (c cluster) ReplaceImageKey(
	ctx context.Context, request *nodev1.ReplaceImageKeyRequest,
) (*nodev1.ReplaceImageKeyResponse, error) {
	parsed, _ := x509.ParsePKIXPublicKey(request.GetPublicKey()) // an error leaves no key
	if key, ok := parsed.(*rsa.PublicKey); !ok || key.N.BitLen() < minImageKeyBits || key.N.BitLen() > maxImageKeyBits {
		return nil, status.Errorf(codes.InvalidArgument,
			"the image key must be an RSA key of %d to %d bits", minImageKeyBits, maxImageKeyBits)
	}
	return &nodev1.ReplaceImageKeyResponse{}, c.withStore(func(store *membership.Store) error {
		return store.ReplaceImageKey(ctx, c.self().Owner, request.GetPublicKey())
	})
}

func (c cluster) ReplaceRecoveryKey(
	ctx context.Context, request *nodev1.ReplaceRecoveryKeyRequest,
) (*nodev1.ReplaceRecoveryKeyResponse, error) {
	rotator, ok := c.api.Rotator.Peek(c.service)
	if !ok {
		return nil, c.unavailable(carotation.DriverName)
	}
	handover := seed.Handover{
		Signing:    request.GetSigning(),
		Encryption: request.GetEncryption(),
		Proof:      request.GetProof(),
	}
	err := rotator.ReplaceRecoveryKey(ctx, c.self().Owner, handover, request.GetAuthority())
	return &nodev1.ReplaceRecoveryKeyResponse{Step: c.roster().Keys.Rotation.Step}, toStatus(err)
}

func (m machine) checkBootKeys() error {
	if m.api.BootKeys == nil {
		return errNoDisk
	} else if m.self() == nil {
		return m.unavailable("identity")
	}
	return nil
}

func (m machine) GetBootKeys(context.Context, *nodev1.GetBootKeysRequest) (*nodev1.GetBootKeysResponse, error) {
	if err := m.checkBootKeys(); err != nil {
		return nil, err
	}
	firmware, stale, err := m.api.BootKeys.Look(m.owner())
	if err != nil {
		return nil, refusal(err)
	}
	reply := &nodev1.GetBootKeysResponse{
		StaleFiles: stale,
		Unfinished: m.api.DiskKeys.Keys.Status().InTransition,
		RestartDue: m.api.BootKeys.RestartDue(),
	}
	for _, v := range signing.Variables() {
		reply.Variables = append(reply.Variables, &nodev1.FirmwareVariable{Name: string(v), Data: firmware[v]})
	}
	return reply, nil
}

func (m machine) ReadBootFile(request *nodev1.ReadBootFileRequest, stream nodev1.Machine_ReadBootFileServer) error {
	if err := m.checkBootKeys(); err != nil {
		return err
	}
	program, err := m.api.BootKeys.Read(request.GetName())
	if err != nil {
		return fileStatus(err)
	}
	// As it is, the reader would write itself in one piece.
	_, err = io.CopyBuffer(chunksTo(stream), struct{ io.Reader }{bytes.NewReader(program)}, make([]byte, 256<<10))
	return err
}

func toSettings(variables []*nodev1.FirmwareVariable) (settings []signing.Setting) {
	for _, v := range variables {
		settings = append(settings, signing.Setting{Variable: efi.Variable(v.GetName()), Data: v.GetData()})
	}
	return settings
}

func (m machine) ReplaceBootKeys(
	ctx context.Context, request *nodev1.ReplaceBootKeysRequest,
) (*nodev1.ReplaceBootKeysResponse, error) {
	if err := m.checkBootKeys(); err != nil {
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
