package state

import (
	"errors"
	"io/fs"
	"strings"

	"github.com/keelson-os/keelson/base/atomicfile"
)

// signersFile outlasts the cluster, since that is when its backups are needed.
const signersFile = "keys/authorities.pem"

// Knows reports whether a certificate in PEM is, or has been, an authority of one of this home's clusters.
func (h Home) Knows(certificate []byte) bool {
	past, _ := readText(h.Path(signersFile))
	cluster, _ := h.Cluster()
	return holds(string(past)+cluster.CAs, string(certificate))
}

// holds looks for PEM blocks in a text, however an editor has broken or indented their lines.
func holds(text, blocks string) bool {
	return strings.Contains(strings.Join(strings.Fields(text), ""), strings.Join(strings.Fields(blocks), ""))
}

// remember adds the authorities that are pinned now to those of the past, unless they stay.
// If the cluster's file cannot be understood, it keeps all of that.
func (h Home) remember(staying string) error {
	cluster, err := h.Cluster()
	if err != nil {
		return keepCopy(h.Path(clusterFile))
	}
	past, err := readText(h.Path(signersFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if cluster.CAs == staying || holds(string(past), cluster.CAs) {
		return nil
	}
	return atomicfile.WriteFile(h.Path(signersFile), append(past, cluster.CAs...), 0o600)
}
