package home

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"github.com/keelson-os/keelson/durable"
)

// signersFile outlasts the cluster, since that is when its backups are needed.
const signersFile = "keys/authorities.pem"

// Knows reports whether a certificate in PEM is, or has been, an authority of one of this home's clusters.
func (h Home) Knows(certificate []byte) bool {
	past, _ := os.ReadFile(h.Path(signersFile))
	cluster, _ := h.Cluster()
	return strings.Contains(string(past)+cluster.Authorities, string(certificate))
}

// remember adds the authorities that are pinned now to those of the past, unless they stay.
func (h Home) remember(staying string) error {
	cluster, _ := h.Cluster() // with none, there is nothing to remember
	past, err := os.ReadFile(h.Path(signersFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if cluster.Authorities == staying || strings.Contains(string(past), cluster.Authorities) {
		return nil
	}
	return durable.WriteFile(h.Path(signersFile), append(past, cluster.Authorities...), 0o600)
}
