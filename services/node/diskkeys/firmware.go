package diskkeys

import (
	"context"
	"time"
)

// PrepareFirmwareUpdate is that of the keyring, on a node that has not been reset.
func (k *Keys) PrepareFirmwareUpdate(ctx context.Context, within time.Duration) (needed bool, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.reset {
		return false, errReset
	}
	// A caller that hangs up must not end cryptsetup in the middle of a write.
	return k.Keyring.PrepareFirmwareUpdate(context.WithoutCancel(ctx), within)
}
