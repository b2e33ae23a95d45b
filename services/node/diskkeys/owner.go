package diskkeys

import (
	"context"
	"fmt"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/storage/bootinfo"
)

// SetOwner writes the owner's keys and the admins into the boot info. If the recovery key is a new one, it also
// replaces the disks' passphrase.
func (k *Keys) SetOwner(ctx context.Context, machineID string, owner seed.Owner, admins []bootinfo.Admin) error {
	// Neither waits for the other: each keeps somebody out, and the boot info's disk may be the one that fails.
	infoErr := k.updateBootInfo(ctx, func(info *bootinfo.Info) {
		info.SetOwner(owner)
		info.Admins = admins
	})
	if err := k.replacePassphrase(ctx, machineID, owner.RecoveryEncryption); err != nil {
		return fmt.Errorf("give the disks a passphrase for the new recovery key: %w", err)
	}
	return infoErr
}

func (k *Keys) replacePassphrase(ctx context.Context, machineID string, recovery []byte) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.reset {
		return nil
	}
	due, err := k.Keyring.ReplacementDue(recovery)
	if err != nil {
		return err
	}
	if !due {
		return nil
	}
	return k.Disks.ReplacePassphrase(ctx, machineID, recovery, k.Say)
}
