// Package backupset puts a backup's volumes beside its state, in a bucket or in one file. It also reads them, and
// deletes them from a bucket.
//
// A bucket's folder has these objects:
//
//	NAME.backup                    the cluster's state: see package backupfile
//	packs/ID-EPOCH/VOLUME/SHA256   the volumes' packs, which the backups of one lineage share: see package packs
//	NAME.volumes                   the [Manifest], which says what packs the backup uses
//
// They are written in that order, so a backup's volumes count only once they are whole. A backup is deleted by
// deleting its state first, so it is never seen with a part of its volumes. Two blank objects keep [Delete] and a
// capture apart:
//
//	NAME.deleting                  the mark of a deletion that has not ended
//	unlisted/ID-EPOCH/VOLUME       the cluster has captured the volume with a key that may not list
//
// A file is one line, a "keelson-backup" document of version 2, and then a tar archive of those same objects. A backup
// with no volumes is only the state's file.
package backupset

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"

	"github.com/keelson-os/keelson/storage/backupfile"
)

const (
	stateSuffix    = ".backup"
	manifestSuffix = ".volumes"
	markSuffix     = ".deleting"
)

// A Sum is a SHA-256.
type Sum = [sha256.Size]byte

// volumeName matches the names of PersistentVolumes. Each is safe as one part of a path.
var volumeName = regexp.MustCompile(`^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$`)

func checkVolumeName(name string) error {
	if !volumeName.MatchString(name) {
		return fmt.Errorf("%.80q is not the name of a volume", name)
	}
	return nil
}

// A Lineage is one life of a cluster, from its bootstrap, a restore or a recovery until the next. Only the backups of
// one lineage share packs.
type Lineage struct{ ID, Epoch string }

// LineageOf returns the lineage that a backup's name tells.
func LineageOf(e backupfile.Entry) Lineage { return Lineage{ID: e.ID, Epoch: e.Epoch} }

// String returns ID-EPOCH.
func (l Lineage) String() string { return l.ID + "-" + l.Epoch }

func (l Lineage) dir() string { return "packs/" + l.String() + "/" }

func (l Lineage) unlistedDir() string { return "unlisted/" + l.String() + "/" }

func (l Lineage) volumeDir(volume string) string { return l.dir() + volume + "/" }

func (l Lineage) packName(volume string, sum Sum) string {
	return l.volumeDir(volume) + hex.EncodeToString(sum[:])
}

// parsePack is the inverse of packName.
func (l Lineage) parsePack(name string) (volume string, sum Sum, ok bool) {
	volume, digits, _ := strings.Cut(strings.TrimPrefix(name, l.dir()), "/")
	decoded, _ := hex.DecodeString(digits) // what is wrong with them shows below
	copy(sum[:], decoded)
	return volume, sum, l.packName(volume, sum) == name
}

// markName returns the name of the mark of a backup's deletion.
func markName(backup string) string { return strings.TrimSuffix(backup, stateSuffix) + markSuffix }

// manifestName returns the name of a backup's manifest, given that of its state.
func manifestName(backup string) string {
	return strings.TrimSuffix(backup, stateSuffix) + manifestSuffix
}
