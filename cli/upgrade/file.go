package upgrade

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/keelson-os/keelson/cli/outfile"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/image/update"
)

// openUpdate checks all of an update file, and returns a signed one: the file itself, or else a temporary copy that is
// signed with the home's image key.
func openUpdate(home state.Home, path string) (*os.File, target, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, target{}, err
	}
	u, err := update.Open(file)
	if err != nil {
		file.Close()
		return nil, target{}, fmt.Errorf("%s: %w", path, err)
	}
	to := target{Release: u.Release, root: u.Root.String()}
	if !u.Signed() {
		defer file.Close()
		signed, err := signedCopy(home, path, u)
		return signed, to, err
	}
	if err := u.CopyRoot(io.Discard); err != nil {
		file.Close()
		return nil, target{}, fmt.Errorf("%s: %w", path, err)
	}
	return file, to, nil
}

func signedCopy(home state.Home, path string, u *update.Reader) (*os.File, error) {
	key, err := home.ImageKey()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf(
			`%s is not signed, and this home has no image key; run "keelson sign" in the one that has`, path)
	}
	if err != nil {
		return nil, err
	}
	signed, err := outfile.Nameless()
	if err != nil {
		return nil, err
	}
	if err := u.Sign(signed, key); err != nil {
		signed.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return signed, nil
}
