package identity

import (
	"context"
	"fmt"

	"github.com/keelson-os/keelson/api/token"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
)

// TrustService is the name of the service that [Trusted] returns.
const TrustService = "trust"

// Trusted returns a service that provides the identity as it is on disk now. Every service that uses the node's
// certificate or CAs needs that value, so a CA rotation takes effect by restarting this service.
func Trusted(first, current *graph.Value[*Identity]) graph.Service {
	run := func(ctx context.Context) error {
		id, err := Load(layout.Identity)
		if err != nil {
			return err
		}
		ca, err := pki.Trust(id.Trust)
		if err != nil {
			return err
		}
		// The console shows this, and the CLI of every release asks its user to look for these very words.
		graph.Describe(ctx, fmt.Sprintf("authority %.16s", token.Hash(ca.Certificate)))
		current.Provide(ctx, id)
		return nil
	}
	return graph.Service{
		Name:        TrustService,
		Description: "Loads the node's current certificate and the CAs it trusts",
		Needs:       graph.Keys(first),
		Provides:    graph.Keys(current),
		Run:         run,
	}
}
