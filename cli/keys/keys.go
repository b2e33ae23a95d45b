// Package keys uses the owner's two keys: the image key, which signs updates and boot files, and the recovery key,
// which opens disks and backups. Package state stores them, and package rotate replaces them.
package keys

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/image/signing"
)

// ImageKey returns the home's image key, or an error that says what to do without one.
func ImageKey(home state.Home) (signing.Key, error) {
	key, err := home.ImageKey()
	if errors.Is(err, fs.ErrNotExist) {
		return key, fmt.Errorf(
			`%s has no image key; use the owner's home, or for a new cluster run "keelson init"`,
			home,
		)
	}
	return key, err
}

// RecoveryCredential returns the recovery key in a file, as the node API takes it.
func RecoveryCredential(keyFile string) (tls.Certificate, error) {
	key, err := state.RecoveryCredential(keyFile)
	if err != nil {
		return key, UnreadableRecoveryKey(err)
	}
	return key, nil
}

// UnreadableRecoveryKey explains a failure to read the recovery key, which is usually kept offline.
func UnreadableRecoveryKey(err error) error {
	return fmt.Errorf("read the recovery key, which --key can name: %w", err)
}

// Owner returns the public keys for a new cluster, and makes those that the home has never had. It tells the user
// where the recovery key is, unless that was in the home already. The caller holds the home's lock.
func Owner(home state.Home, u ui.UI) (seed.Owner, error) {
	hadRecoveryKey := exists(home.RecoveryFile())
	owner, err := home.Owner()
	if err != nil || hadRecoveryKey {
		return owner, err
	}
	if exists(home.RecoveryFile()) {
		u.Progress("A new recovery key is in " + home.RecoveryFile() + ". Keep it offline: it opens every node's " +
			"disks and backups, and regains access to the cluster.")
	} else {
		u.Progress("The recovery key is the one that was moved out of this home. If that is lost, delete " +
			home.RecoveryPublicFile() + " before you bootstrap a cluster.")
	}
	return owner, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Init makes the keys that a home lacks. If imageKeyFile is set, that key and its certificate become the image key.
func Init(home state.Home, u ui.UI, imageKeyFile, certificateFile string) error {
	unlock, err := home.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	if imageKeyFile != "" {
		if err := home.ImportImageKey(imageKeyFile, certificateFile); err != nil {
			return err
		}
	}
	if _, err := Owner(home, u); err != nil {
		return err
	}
	u.Progress("The keys are in " + filepath.Dir(home.RecoveryFile()) + ".")
	return nil
}
