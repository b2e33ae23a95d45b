package identity

import (
	"cmp"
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
	"github.com/keelson-os/keelson/services/node/platform"
)

// A Joiner asks a cluster to admit an applicant, and returns the whole identity. An applicant is an identity whose
// certificate is self-signed, and only carries its key.
type Joiner func(ctx context.Context, s seed.Seed, applicant Identity, hardware config.Hardware) (*Identity, error)

// applicantFormat stores the key before the first try. A machine that loses its power after the cluster has admitted it
// is then recognised, and needs no further use of its token.
var applicantFormat = atomicfile.Format[*Identity]{Name: "keelson-applicant", Version: 1}

// loadOrCreateApplicant returns the stored applicant, unless the seed or the platform asks for another name.
func loadOrCreateApplicant(s seed.Seed, instance platform.Instance) (*Identity, error) {
	s.Name = cmp.Or(s.Name, instance.NodeName()) // the caller's seed stays unnamed, so a Node document can claim it
	stored, err := applicantFormat.Load(layout.Joining)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err == nil && (s.Name == "" || s.Name == stored.Name) {
		stored.Secret = s.ContactSecret()
		return stored, nil
	}
	id := newIdentity(s)
	certificate, err := pki.SelfSigned(Request(id.Name))
	if err != nil {
		return nil, err
	}
	id.Credential, err = certificate.PEM()
	if err != nil {
		return nil, err
	}
	return id, applicantFormat.Save(layout.Joining, id)
}

// join keeps trying until the cluster admits the node. If the seed is replaced meanwhile, it takes the new one.
func (p Provider) join(ctx context.Context, s seed.Seed, instance platform.Instance) (*Identity, error) {
	searched := time.Now()
	id, err := graph.Persist(ctx, func() (*Identity, error) {
		if time.Since(searched) > searchEvery {
			searched = time.Now()
			if search := p.Source.search(ctx); search.Err == nil && search.Seed.Action == seed.Join {
				s = search.Seed
				p.Adoption.found.Store(&search.Seed)
			}
		}
		applicant, err := loadOrCreateApplicant(s, instance)
		if err != nil {
			return nil, err
		}
		return p.Join(ctx, s, *applicant, p.hardware(ctx, instance))
	})
	if err != nil {
		return nil, err
	}
	graph.Log(ctx).Info("joined a cluster", "cluster", id.Cluster.Name, "node", id.Name)
	if err := removeLeftover(layout.ControllerSecrets); err != nil { // of an interrupted bootstrap
		return nil, err
	}
	return id, id.Save(layout.Identity)
}
