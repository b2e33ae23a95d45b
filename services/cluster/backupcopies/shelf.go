// Package backupcopies keeps copies of the newest backup of the cluster's state on workers, so that one outlives the
// disk of a cluster's only controller. etcd's leader sends them, in [Sender], and each worker has a [Shelf].
//
// A copy is the backup's own file, so a worker cannot open it, and cannot alter it unnoticed.
package backupcopies

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/cluster/peerapi"
	"github.com/keelson-os/keelson/storage/backupfile"
)

const (
	// maxSize limits one copy.
	maxSize = 3 << 30
	// spare is what a copy must leave free on its disk.
	spare = 256 << 20
	// maxLineages and maxTotal limit a shelf, but for the two copies that [surplus] always keeps.
	maxLineages = 4
	maxTotal    = 2 << 30
)

// A Shelf is a directory with the newest copy of each of the cluster's last few lineages. A lineage lasts from one
// restore or recovery to the next. So a restore of the wrong backup does not cost the copy of the right one.
type Shelf struct {
	// Dir is not that of a controller's own backups, whose existence says that the node has been a controller.
	Dir string

	// mu allows one copy at a time to take room.
	mu sync.Mutex
}

// A held is a copy, or an offer of one.
type held struct {
	backupfile.Entry
	// revision is -1 if the header cannot be read.
	revision int64
}

// sameLineage tells lineages apart by the epochs in their names too, since two restores can get one recovery epoch.
// A backup of a full etcd has none there.
func sameLineage(a, b held) bool {
	epochOf := func(h held) int64 { return membership.List{Revision: h.revision}.RecoveryEpoch() }
	if a.ID == b.ID && a.Epoch != "" && b.Epoch != "" {
		return a.Epoch == b.Epoch
	}
	return a.ID == b.ID && min(a.revision, b.revision) >= 0 && epochOf(a) == epochOf(b)
}

// list returns the copies, latest first. It goes by etcd's revisions, which grow with each restore, and not by clocks.
func (s *Shelf) list() ([]held, error) {
	entries, err := backupfile.List(s.Dir)
	if err != nil {
		return nil, err
	}
	var all []held
	for _, e := range slices.Backward(entries) {
		h, err := backupfile.ReadHeader(filepath.Join(s.Dir, e.Name))
		if err != nil {
			h.Revision = -1
		}
		all = append(all, held{Entry: e, revision: h.Revision})
	}
	slices.SortStableFunc(all, func(a, b held) int { return cmp.Compare(b.revision, a.revision) })
	return all, nil
}

// Wants implements [peerapi.CopyKeeper]. A copy that has been damaged does not count.
func (s *Shelf) Wants(offer peerapi.CopyOffer) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, wanted, err := s.consider(offer)
	return wanted, err
}

func (s *Shelf) consider(offer peerapi.CopyOffer) (offered held, wanted bool, err error) {
	entry, ok := backupfile.Parse(offer.Name, offer.Size)
	if !ok || offer.Size <= 0 || offer.Revision < 0 {
		return held{}, false, fmt.Errorf("%.100q is not a backup", offer.Name)
	}
	if offer.Size > maxSize {
		return held{}, false, fmt.Errorf("the backup has %d MiB, and a copy may have %d", offer.Size>>20, maxSize>>20)
	}
	offered = held{Entry: entry, revision: offer.Revision}
	all, err := s.list()
	if err != nil {
		return held{}, false, err
	}
	for _, h := range all {
		asLate := cmp.Or(cmp.Compare(h.revision, offered.revision), h.Time.Compare(offered.Time)) >= 0
		if asLate && sameLineage(h, offered) && isWhole(filepath.Join(s.Dir, h.Name)) {
			return offered, false, nil
		}
	}
	return offered, true, s.checkRoom(offer.Size)
}

func isWhole(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	r, err := backupfile.NewReader(f)
	return err == nil && r.Verify() == nil
}

// checkRoom does not count the room of the copy that is to be replaced, which stays until the new one is whole.
func (s *Shelf) checkRoom(size int64) error {
	var disk unix.Statfs_t
	if err := unix.Statfs(filepath.Dir(s.Dir), &disk); err != nil {
		return fmt.Errorf("measure %s: %w", filepath.Dir(s.Dir), err)
	}
	if free := int64(disk.Bavail) * disk.Bsize; free < size+spare {
		return fmt.Errorf("its state partition has only %d MiB free, and needs %d", free>>20, (size+spare)>>20+1)
	}
	return nil
}

// Keep implements [peerapi.CopyKeeper]. It removes nothing until the new copy is on the disk.
func (s *Shelf) Keep(offer peerapi.CopyOffer, backup io.Reader, trust *pki.CA) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	offered, wanted, err := s.consider(offer)
	if err != nil {
		return err
	}
	if !wanted {
		return errors.New("a later backup has come meanwhile")
	}
	if err := atomicfile.MkdirAll(s.Dir, 0o700); err != nil {
		return err
	}
	f, err := atomicfile.Nameless(s.Dir)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := verify(io.TeeReader(io.LimitReader(backup, offer.Size), f), offer, trust); err != nil {
		return err
	}
	path := filepath.Join(s.Dir, offer.Name)
	// One of that name is damaged, or is another controller's of the same second.
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := atomicfile.Name(f, path); err != nil {
		return err
	}
	all, err := s.list()
	errs := []error{err}
	for _, old := range surplus(all, offered) {
		errs = append(errs, os.RemoveAll(filepath.Join(s.Dir, old.Name)))
	}
	return errors.Join(errs...)
}

// verify reads a backup to its end.
func verify(backup io.Reader, offer peerapi.CopyOffer, trust *pki.CA) error {
	r, err := backupfile.NewReader(backup)
	if err != nil {
		return err
	}
	if err := r.Verify(); err != nil {
		return err
	}
	if err := trust.Vouch(r.Signer); err != nil {
		return fmt.Errorf("the backup is not this cluster's: %w", err)
	}
	switch {
	case r.Name() != offer.Name || r.Revision != offer.Revision:
		return errors.New("the backup is not the one that was offered")
	case r.Cluster == backupfile.Placeholder:
		return errors.New("the backup is of a cluster that only awaits a restore")
	default:
		return r.Restorable()
	}
}

// surplus takes copies from the latest to the oldest, and returns those to remove now that newest has come. Whatever
// their size, it keeps newest, and the latest of any other lineage.
func surplus(all []held, newest held) []held {
	kept, total := []held{newest}, newest.Size
	var removed []held
	for _, h := range all {
		if h.Name == newest.Name {
			continue
		}
		replaced := slices.ContainsFunc(kept, func(k held) bool { return sameLineage(k, h) })
		if replaced || len(kept) > 1 && (len(kept) == maxLineages || total+h.Size > maxTotal) {
			removed = append(removed, h)
			continue
		}
		kept, total = append(kept, h), total+h.Size
	}
	return removed
}
