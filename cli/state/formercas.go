package state

import (
	"errors"
	"io/fs"
	"strings"

	"github.com/keelson-os/keelson/base/atomicfile"
)

// formerCAsFile outlasts the cluster, since that is when its backups are needed.
const formerCAsFile = "keys/authorities.pem"

// Knows reports whether a certificate in PEM is, or has been, a CA of one of this home's clusters.
func (h Home) Knows(certificate []byte) bool {
	past, _ := readText(h.Path(formerCAsFile))
	cluster, _ := h.Cluster()
	return containsPEM(string(past)+cluster.CAs, string(certificate))
}

// containsPEM looks for PEM blocks in a text, however an editor has broken or indented their lines.
func containsPEM(text, blocks string) bool {
	return strings.Contains(strings.Join(strings.Fields(text), ""), strings.Join(strings.Fields(blocks), ""))
}

// rememberCAs adds the pinned CAs to the former ones, unless they are the same as next.
// If the cluster's file cannot be understood, it keeps a copy of the whole file.
func (h Home) rememberCAs(next string) error {
	cluster, err := h.Cluster()
	if err != nil {
		return keepCopy(h.Path(clusterFile))
	}
	past, err := readText(h.Path(formerCAsFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if cluster.CAs == next || containsPEM(string(past), cluster.CAs) {
		return nil
	}
	return atomicfile.WriteFile(h.Path(formerCAsFile), append(past, cluster.CAs...), 0o600)
}
