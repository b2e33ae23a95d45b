package nodeapi

import (
	"context"
	"crypto/rsa"
	"crypto/x509"
	"fmt"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/services/cluster/carotation"
)

// The sizes of an image key. The upper one keeps the list of revocations small.
const (
	minImageKeyBits = 2048
	maxImageKeyBits = 4096
)

func (c clusterServer) RotateRoots(
	ctx context.Context, request *nodev1.RotateRootsRequest,
) (*nodev1.RotateRootsResponse, error) {
	rotator, ok := c.api.Rotator.Peek(c.service)
	if !ok {
		return nil, c.unavailable(carotation.DriverName)
	}
	if err := rotator.Begin(ctx, request.GetRoots(), request.GetAuthority()); err != nil {
		return nil, toStatus(err)
	}
	return &nodev1.RotateRootsResponse{Step: c.memberList().Keys.Rotation.Step}, nil
}

func (c clusterServer) ReplaceImageKey(
	ctx context.Context, request *nodev1.ReplaceImageKeyRequest,
) (*nodev1.ReplaceImageKeyResponse, error) {
	if err := checkImageKey(request.GetPublicKey()); err != nil {
		return nil, invalid(err)
	}
	store, err := c.memberStore()
	if err != nil {
		return nil, err
	}
	err = store.ReplaceImageKey(ctx, c.self().Owner, request.GetPublicKey())
	return &nodev1.ReplaceImageKeyResponse{}, toStatus(err)
}

func checkImageKey(der []byte) error {
	parsed, _ := x509.ParsePKIXPublicKey(der) // an error leaves no key
	key, isRSA := parsed.(*rsa.PublicKey)
	if !isRSA || key.N.BitLen() < minImageKeyBits || key.N.BitLen() > maxImageKeyBits {
		return fmt.Errorf("the image key must be an RSA key of %d to %d bits", minImageKeyBits, maxImageKeyBits)
	}
	return nil
}

func (c clusterServer) ReplaceRecoveryKey(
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
	if err := rotator.ReplaceRecoveryKey(ctx, c.self().Owner, handover, request.GetAuthority()); err != nil {
		return nil, toStatus(err)
	}
	return &nodev1.ReplaceRecoveryKeyResponse{Step: c.memberList().Keys.Rotation.Step}, nil
}

func toOwnerKeys(owner seed.Owner) *nodev1.OwnerKeys {
	return &nodev1.OwnerKeys{
		Image:              owner.Image,
		FormerImages:       owner.FormerImages,
		RecoverySigning:    owner.RecoverySigning,
		RecoveryEncryption: owner.RecoveryEncryption,
	}
}
