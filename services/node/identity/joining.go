package identity

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
)

// A Joiner has a cluster take in an applicant, whose credential only carries its key, and returns the whole identity.
type Joiner func(ctx context.Context, s seed.Seed, applicant Identity, hardware config.Hardware) (*Identity, error)

// applicantFormat keeps the key from before the first try. A machine that is cut
// after the cluster has taken it in is then recognised, and needs no further use of its token.
var applicantFormat = atomicfile.Format[*Identity]{Name: "keelson-applicant", Version: 1}

func applicant(s seed.Seed) (*Identity, error) {
	id, err := applicantFormat.Load(layout.Joining)
	if err == nil && (s.Name == "" || s.Name == id.Name) {
		id.Secret = s.Secret
		return id, nil
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	id = blank(s)
	leaf, err := pki.SelfSigned(Request(id.Name))
	if err != nil {
		return nil, err
	}
	if id.Credential, err = leaf.PEM(); err != nil {
		return nil, err
	}
	return id, applicantFormat.Save(layout.Joining, id)
}

// join keeps trying. It takes a new seed, if its medium is changed meanwhile.
func (k Keeper) join(ctx context.Context, s seed.Seed) (*Identity, error) {
	searched := time.Now()
	id, err := graph.Persist(ctx, func() (*Identity, error) {
		if time.Since(searched) > searchEvery {
			searched = time.Now()
			if search := k.Source.search(ctx); search.Err == nil && search.Seed.Action == seed.Join {
				s = search.Seed
			}
		}
		own, err := applicant(s)
		if err != nil {
			return nil, err
		}
		return k.Join(ctx, s, *own, k.hardware(ctx))
	})
	if err != nil {
		return nil, err
	}
	graph.Log(ctx).Info("joined a cluster", "cluster", id.Cluster.Name, "node", id.Name)
	if err := removeLeftover(layout.ControllerSecrets); err != nil { // of a founding that was cut short
		return nil, err
	}
	return id, id.Save(layout.Identity)
}
