// Package keys uses the owner's two keys: the image key, which signs updates and boot files, and the recovery key,
// which opens disks and backups. Package state stores them, and package rotate replaces them.
package keys

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"

	"github.com/keelson-os/keelson/cli/state"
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
