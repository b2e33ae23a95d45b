package state

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/pki/revocation"
)

// revocationsFile outlasts the cluster, since that is when it is needed.
const revocationsFile = "keys/revocations.json"

// maxLists is how many lists a home keeps. It has one for each cluster, and more only after restores.
const maxLists = 64

type storedList struct {
	revocation.List
	// Local is set for a local cluster's list. What is revoked in a rehearsal must not affect the real cluster.
	Local bool `json:"local,omitempty"`
}

var revocationsFormat = atomicfile.Format[[]storedList]{Name: "keelson-held-revocations", Version: 1}

func (h Home) storedLists() ([]storedList, error) {
	all, err := load(revocationsFormat, h.Path(revocationsFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return all, err
}

// Revocations returns the lists that a restore is to uphold, on a local cluster or on any other.
func (h Home) Revocations(local bool) (lists []revocation.List, err error) {
	all, err := h.storedLists()
	for _, l := range all {
		if local || !l.Local {
			lists = append(lists, l.List)
		}
	}
	return lists, err
}

// KeepRevocations stores a list that a node has sent, if it is new and the cluster's CA has signed it.
// It takes no lock: if two commands race, the next one hears the same again.
func (h Home) KeepRevocations(document []byte) error {
	if len(document) == 0 {
		return nil
	}
	list, err := revocation.Format.Decode(document)
	if err != nil {
		return err
	}
	cluster, err := h.Cluster()
	if err != nil {
		return err
	}
	trusted, err := pki.Trust([]byte(cluster.CAs))
	if err != nil {
		return err
	}
	if err := list.Verify(trusted); err != nil {
		return err
	}
	all, err := h.storedLists()
	if err != nil {
		return err
	}
	received := storedList{List: list, Local: cluster.Local}
	if slices.ContainsFunc(all, func(old storedList) bool { return old.supersedes(received) }) {
		return nil
	}
	all = append(slices.DeleteFunc(all, received.supersedes), received)
	return revocationsFormat.Save(h.Path(revocationsFile), all[max(len(all)-maxLists, 0):])
}

func (l storedList) supersedes(other storedList) bool {
	return l.Local == other.Local && l.Replaces(other.List) && l.Follows(other.List)
}
