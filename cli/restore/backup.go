package restore

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/pki/revocation"
	"github.com/keelson-os/keelson/cli/backups"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// A backup is one whose state has been read through, and found to be the user's.
type backup struct {
	backupfile.Header
	signer *x509.Certificate
	opened *backups.Opened
	// fileKey opens this state and no other.
	fileKey []byte
	// revocations are those that the home has heard of. The restored cluster upholds them.
	revocations []revocation.List
}

// openBackup checks all of a backup's state.
func openBackup(ctx context.Context, cluster conn.Cluster, from backups.Source) (*backup, error) {
	opened, err := backups.OpenSet(ctx, cluster, from)
	if err != nil {
		return nil, fmt.Errorf("%w; nothing was changed", err)
	}
	fileKey, err := backupfile.Unlock(opened.State(), opened.Key)
	if err != nil {
		opened.Close()
		return nil, fmt.Errorf("%s: %w; nothing was changed", from.Backup, err)
	}
	return &backup{Header: opened.Header, signer: opened.Signer, opened: opened, fileKey: fileKey}, nil
}

// revocationsToUphold returns those of the home's lists that the backup's cluster has signed.
func revocationsToUphold(home state.Home, h backupfile.Header, address string) ([]revocation.List, error) {
	cluster, err := home.Cluster()
	newLocalCluster := address == "" && errors.Is(err, state.ErrNoCluster)
	lists, err := home.Revocations(cluster.Local || newLocalCluster)
	if err != nil {
		return nil, err
	}
	trusted, err := pki.Trust(h.CAs)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(lists, func(l revocation.List) bool { return l.Verify(trusted) != nil }), nil
}

// newestOwner returns the owner's keys, which may have been replaced since the backup.
func (b *backup) newestOwner() seed.Owner {
	owner := b.Owner
	for _, list := range b.revocations {
		owner = list.NewestOwner(owner)
	}
	return owner
}
