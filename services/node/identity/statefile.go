package identity

import (
	"errors"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
)

// MissingFile returns the error for a file of the state partition that the node once had and that is gone.
// Its reason code depends on the file.
func MissingFile(path string) error {
	code := reason.StateFileDamaged
	switch path {
	case layout.Identity:
		code = reason.IdentityMissing
	case layout.Settings:
		code = reason.SettingsMissing
	case layout.MemberList:
		code = reason.MemberListMissing
	case layout.ControllerSecrets:
		code = reason.ControllerSecretsMissing
	}
	return code.New("the state partition is damaged: " + path + " is missing")
}

// CodeIfDamaged takes the error of loading a file of the state partition, and gives it a reason code if it says that
// the content is damaged. It returns any other error, and nil, as it is. The path is the one in package layout.
func CodeIfDamaged(path string, err error) error {
	switch {
	case !errors.Is(err, atomicfile.ErrDamaged):
		return err
	case path == layout.Identity:
		return reason.IdentityDamaged.Wrap(err)
	default:
		return reason.StateFileDamaged.Wrap(err)
	}
}
