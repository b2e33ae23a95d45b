package restore

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/api/token"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/pki/revocation"
	"github.com/keelson-os/keelson/cli/infile"
	"github.com/keelson-os/keelson/cli/keys"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// minSignerHash is how many digits of a CA's hash a user must give.
const minSignerHash = 16

// A backup is a file that has been read through, and found to be the user's.
type backup struct {
	backupfile.Header
	signer *x509.Certificate
	file   *os.File
	// fileKey opens this file and no other.
	fileKey []byte
	// revocations are those that the home has heard of. The restored cluster upholds them.
	revocations []revocation.List
}

// readBackup checks all of a file.
func readBackup(home state.Home, file *os.File, keyFile, signerHash string) (*backup, error) {
	r, err := backupfile.NewReader(infile.FromStart(file))
	if err != nil {
		return nil, err
	}
	key, err := state.RecoveryIdentity(keyFile)
	if err != nil {
		return nil, keys.UnreadableRecoveryKey(err)
	}
	if _, err := r.Open(key, io.Discard); err != nil {
		return nil, err
	}
	if err := r.Restorable(); err != nil {
		return nil, err
	}
	if err := checkSigner(token.Hash(r.Signer), signerHash, home.Knows(pki.CertificatesPEM(r.Signer))); err != nil {
		return nil, err
	}
	fileKey, err := backupfile.Unlock(infile.FromStart(file), key)
	if err != nil {
		return nil, err
	}
	return &backup{Header: r.Header, signer: r.Signer, file: file, fileKey: fileKey}, nil
}

// checkSigner decides whether a backup is the user's. Anybody can encrypt to the recovery key, so only its signer can
// tell. A hash that the user has given counts for more than what the home knows.
func checkSigner(hash, given string, homeKnowsIt bool) error {
	given = strings.ToLower(given)
	switch {
	case given == "" && !homeKnowsIt:
		return fmt.Errorf("it is signed by a CA that this home has never known; "+
			"if you know the file to be your cluster's, pass --authority %.16s", hash)
	case given != "" && (len(given) < minSignerHash || !strings.HasPrefix(hash, given)):
		return fmt.Errorf("it is signed by the CA %.16s, and not by %s", hash, given)
	default:
		return nil
	}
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
