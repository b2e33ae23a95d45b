package keys

import (
	"context"
	"errors"
	"strings"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/storage/keyring"
)

// maxPassphrase is longer than any disk's passphrase, and shorter than any backup.
const maxPassphrase = 128

// OpenPassphrase decrypts a disk's passphrase that a node has sent, in order to send it back. A backup is encrypted
// to the same key, and a stolen node must not have one opened by passing it off as a passphrase.
func OpenPassphrase(keyFile string, wrapped []byte) ([]byte, error) {
	passphrase, err := state.Recover(keyFile, wrapped)
	if err != nil {
		return nil, err
	}
	if len(passphrase) > maxPassphrase {
		return nil, errors.New("what it asks to have decrypted is not a disk's passphrase")
	}
	return passphrase, nil
}

// PassphraseOfToken decrypts the passphrase in a LUKS token, as "cryptsetup token export" prints it.
func PassphraseOfToken(keyFile string, token []byte) ([]byte, error) {
	wrapped, err := keyring.Wrapped(token)
	if err != nil {
		return nil, err
	}
	return state.Recover(keyFile, wrapped)
}

// UnlockDisks uses the recovery key to open the disks of a node whose TPM withholds their passphrase.
func UnlockDisks(ctx context.Context, cluster conn.Cluster, keyFile string) error {
	key, err := RecoveryCredential(keyFile)
	if err != nil {
		return err
	}
	address, err := cluster.StrayAddress(ctx)
	if err != nil {
		return err
	}
	cluster.Stray.Address = address
	s, err := cluster.DialStray(ctx, key)
	if err != nil {
		return conn.Named(address, err)
	}
	defer s.Close()
	warning, err := unlock(ctx, s, keyFile)
	if err != nil {
		return conn.Named(address, err)
	}
	message := "The disks are unlocked, and the node is starting."
	if warning != "" {
		message += " Warning: " + warning
	}
	cluster.UI.Progress(message)
	return nil
}

func unlock(ctx context.Context, s *conn.Session, keyFile string) (warning string, err error) {
	protection := s.LastStatus.GetProtection()
	if !protection.GetLocked() {
		return "", errors.New("its disks are not locked: " + strings.Join(s.LastStatus.GetProblems(), "; "))
	}
	if protection.GetWrappedPassphrase() == nil {
		return "", errors.New(
			`it was locked before it had an identity, so its disks hold nothing; "keelson reset" clears them`)
	}
	passphrase, err := OpenPassphrase(keyFile, protection.GetWrappedPassphrase())
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, conn.CallTimeout)
	defer cancel()
	reply, err := s.Machine().Unlock(ctx, &nodev1.UnlockRequest{Passphrase: passphrase})
	return reply.GetWarning(), err
}
