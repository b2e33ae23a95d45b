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

// RecoveryToken is the service "recovery-token". A machine with no disks of its own has no custody, and nothing
// to wait for.
func (c *Keys) RecoveryToken(self *graph.Value[*identity.Identity], out *graph.Value[Recoverable]) graph.Service {
	run := func(ctx context.Context) error {
		if c != nil {
			if err := c.entrust(ctx, self.Get(ctx).Owner.RecoveryEncryption); err != nil {
				return fmt.Errorf("let the recovery key open the disks: %w", err)
			}
		}
		out.Provide(ctx, Recoverable{})
		return nil
	}
	return graph.Service{Name: "recovery-token", Needs: graph.Keys(self), Provides: graph.Keys(out), Run: run}
}

func (c *Keys) entrust(ctx context.Context, recovery []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reset {
		return errReset
	}
	return c.Keys.AddRecoveryToken(ctx, recovery)
}
