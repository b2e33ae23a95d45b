package diskkeys

import (
	"context"
	"errors"
	"fmt"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/node/identity"
)

// Recoverable says that the owner's recovery key opens the node's disks. Until then the TPM alone may hold their
// passphrase, and whatever was stored would be lost with it.
type Recoverable struct{}

var errReset = errors.New("the node has been reset")

// RecoveryToken returns the service "recovery-token". On a node with no disks of its own, it has nothing to do.
func (k *Keys) RecoveryToken(self *graph.Value[*identity.Identity], out *graph.Value[Recoverable]) graph.Service {
	run := func(ctx context.Context) error {
		if k != nil {
			if err := k.addRecoveryToken(ctx, self.Get(ctx).Owner.RecoveryEncryption); err != nil {
				return fmt.Errorf("let the recovery key open the disks: %w", err)
			}
		}
		out.Provide(ctx, Recoverable{})
		return nil
	}
	return graph.Service{
		Name:        "recovery-token",
		Description: "Lets the owner's recovery key unlock the disks",
		Needs:       graph.Keys(self),
		Provides:    graph.Keys(out),
		Run:         run,
	}
}

func (k *Keys) addRecoveryToken(ctx context.Context, recovery []byte) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.reset {
		return errReset
	}
	return k.Keyring.AddRecoveryToken(ctx, recovery)
}
