package pki

import (
	"crypto/x509"
	"slices"
)

// Related reports whether two lists, each of a bundle's CAs and their chain, name a CA in common. Those of one cluster
// do, even if one side has gone back to before a rotation and has rotated again since, until a chain has had to drop
// that CA. It checks no signature, so it guards against mistakes and not against forgery.
func Related(ours, theirs []*x509.Certificate) bool {
	known := keyIDs(ours)
	return slices.ContainsFunc(keyIDs(theirs), func(id string) bool { return slices.Contains(known, id) })
}

func keyIDs(certificates []*x509.Certificate) []string {
	var ids []string
	for _, c := range certificates {
		ids = append(ids, string(c.SubjectKeyId), string(c.AuthorityKeyId))
	}
	return slices.DeleteFunc(ids, func(id string) bool { return id == "" })
}
