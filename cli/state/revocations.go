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

// maxHeld is how many lists a home keeps. It has one for each cluster, and more only after restores.
const maxHeld = 64

type heldList struct {
	revocation.List
	// Local marks that of a local cluster. What is removed in a rehearsal must not be from the real cluster.
	Local bool `json:"local,omitempty"`
}

var heldFormat = atomicfile.Format[[]heldList]{Name: "keelson-held-revocations", Version: 1}

func (h Home) held() ([]heldList, error) {
	all, err := load(heldFormat, h.Path(revocationsFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return all, err
}

// Revocations returns the lists that a restore is to uphold, on a local cluster or on any other.
func (h Home) Revocations(local bool) (lists []revocation.List, err error) {
	all, err := h.held()
	for _, l := range all {
		if local || !l.Local {
			lists = append(lists, l.List)
		}
	}
	return lists, err
}

// KeepRevocations keeps what a node has told of those, if it is new and the cluster's authority has signed it.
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
	all, err := h.held()
	if err != nil {
		return err
	}
	known := func(old heldList) bool { return old.Local == cluster.Local && old.Replaces(list) && old.Follows(list) }
	if slices.ContainsFunc(all, known) {
		return nil
	}
	all = slices.DeleteFunc(all, func(old heldList) bool {
		return old.Local == cluster.Local && list.Replaces(old.List) && list.Follows(old.List)
	})
	all = append(all, heldList{list, cluster.Local})
	return heldFormat.Save(h.Path(revocationsFile), all[max(len(all)-maxHeld, 0):])
}
