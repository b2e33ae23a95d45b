package conn

import (
	"cmp"
	"crypto/x509"
	"errors"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/cli/state"
)

// pinFirst pins the CAs of a node that has proved its secret, if the home has none yet. A node without an identity
// has no CAs.
func (c Cluster) pinFirst(known state.Cluster, cas string) error {
	if cas == "" || cas == known.CAs {
		return nil
	}
	if known.CAs != "" {
		return errors.New("it has bootstrapped a new cluster in place of the one that this home knows")
	}
	// "keelson up" may hold the home's lock, so this cannot take it. It reads the home again, to save nothing stale.
	cluster, err := c.Home.Cluster()
	if err != nil {
		return err
	}
	cluster.CAs = cmp.Or(cluster.CAs, cas)
	return c.Home.Save(cluster)
}

// followRotation pins the CAs that a member reports, if they succeed the pinned ones.
func (c Cluster) followRotation(known state.Cluster, status *nodev1.StatusResponse) {
	if !succeedsPinned(known, status) {
		return
	}
	// If this fails, the next command does it.
	_ = c.Home.Edit(func(cluster *state.Cluster) { cluster.CAs = string(status.GetAuthorities()) })
}

// succeedsPinned reports whether a status has new CAs that the home should pin. A node's word is not enough, since it
// may be stolen: a pinned CA must vouch for each new one.
func succeedsPinned(known state.Cluster, status *nodev1.StatusResponse) bool {
	reported := string(status.GetAuthorities())
	if reported == known.CAs || !slices.Contains(status.GetRoles(), config.Controller) {
		return false
	}
	// A pinned CA also vouches for those that a restore has undone, which nodes keep until they are readmitted.
	added := CAsWithout(reported, known.CAs)
	if CAsWithout(added, known.Undone) != added {
		return false
	}
	pinned, err := pki.Trust([]byte(known.CAs))
	if err != nil {
		return false
	}
	chain, err := pki.ParseCertificates(status.GetAuthorityChain())
	return err == nil && pinned.Succeeds(status.GetAuthorities(), chain)
}

// CAsWithout returns those certificates of a bundle that another bundle lacks. All are in PEM.
func CAsWithout(bundle, other string) string {
	all, _ := pki.ParseCertificates([]byte(bundle)) // it may be empty
	rest := slices.DeleteFunc(all, func(c *x509.Certificate) bool {
		return strings.Contains(other, string(pki.CertificatesPEM(c)))
	})
	return string(pki.CertificatesPEM(rest...))
}
