package diskkeys

import (
	"context"
	"fmt"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/storage/bootinfo"
)

// SetOwner writes the owner's keys and the admins into the boot info. If the recovery key is a new one, it also
// replaces the disks' passphrase.
func (c *Keys) SetOwner(ctx context.Context, machineID string, owner seed.Owner, admins []bootinfo.Admin) error {
	// Neither waits for the other: each keeps somebody out, and the boot info's disk may be the one that fails.
	infoErr := c.keep(ctx, func(info *bootinfo.Info) {
		info.SetOwner(owner)
		info.Admins = admins
	})
	if err := c.replacePassphrase(ctx, machineID, owner.RecoveryEncryption); err != nil {
		return fmt.Errorf("give the disks a passphrase for the new recovery key: %w", err)
	}
	return infoErr
}

func (c *Keys) replacePassphrase(ctx context.Context, machineID string, recovery []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reset {
		return nil
	}
	if due, err := c.Keys.ReplacementDue(recovery); !due || err != nil {
		return err
	}
	return c.Disks.ReplacePassphrase(ctx, machineID, recovery, c.Say)
}
