package configrollout

import (
	"fmt"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/pki"
)

// InForceIn is [Store.InForce] for the data of an etcd that does not run, given its values by key.
func InForceIn(values map[string][]byte, keys pki.Keyring) (*config.File, error) {
	if values[headKey] == nil {
		return nil, errNoHead
	}
	h, err := headFormat.Decode(values[headKey])
	if err != nil {
		return nil, err
	}
	f, err := unsealFile(keys, h.Base, values[fileKey(h.Base)])
	if err != nil {
		return nil, fmt.Errorf("its configuration: %w", err)
	}
	return f, nil
}
