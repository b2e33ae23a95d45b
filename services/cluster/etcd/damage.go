package etcd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.etcd.io/etcd/server/v3/storage/datadir"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/bolt"
)

// Damage is why a member's data is of no use. Only it, of all failures, stops etcd from being started again.
type Damage string

func (d Damage) Error() string { return string(d) }

// Strayed is that of a controller whose disk was rolled back to when it was the only one.
const Strayed = Damage("it has gone back to a time before the other controllers joined, and on from there alone")

// Damaged begins the service's detail while that is so.
const Damaged = "etcd's data is damaged"

// Unkept begins the error of a service that would erase etcd's data, and cannot save it first.
const Unkept = "etcd's data cannot be saved as a backup, so nothing was erased"

// NotSaved returns the error for data that was to be erased, and could not be saved first.
func NotSaved(cause error) error {
	return reason.EtcdDataNotSaved.Wrap(fmt.Errorf("%s: %w", Unkept, cause))
}

// lastWords are etcd's, when it ends over its data and not over a full or a slow disk.
func lastWords() []string {
	return []string{
		"tocommit(",
		"is out of range [",
		"has already been bootstrapped",
		"exceeds the last WAL entry",
		"of the backend is missing",
		"does not match with snapshot",
		"failed to find database snapshot file",
		"failed to unmarshal",
		"failed to read WAL",
		"crc mismatch",
		"wal: file not found",
		"wal: max entry size limit exceeded",
		"proto: ",
		"proto:\u00a0",
	}
}

// diagnose returns the [Damage] that explains a failure, or else the failure.
func (e Etcd) diagnose(ctx context.Context, failure error) error {
	if _, known := errors.AsType[Damage](failure); known || ctx.Err() != nil {
		return failure
	}
	if slices.ContainsFunc(lastWords(), func(words string) bool { return strings.Contains(failure.Error(), words) }) {
		return Damage(fmt.Sprintf("%.300s", failure))
	}
	if found := bolt.Examine(ctx, e.Reaper, datadir.ToBackendFileName(e.Dir.Get(ctx))); found != "" {
		return Damage(found)
	}
	return failure
}

// standDown says what is to be done, until ctx ends. The steward takes the seat of a member that says so, and gives it a new one.
func (e Etcd) standDown(ctx context.Context, damage Damage) error {
	if err := atomicfile.WriteFile(
		filepath.Join(e.Dir.Get(ctx), layout.EtcdDamaged),
		[]byte(damage),
		0o600,
	); err != nil {
		return errors.Join(damage, err)
	}
	graph.Log(ctx).Error(Damaged + ": " + string(damage))
	book, seat := e.MemberCache.Get(ctx), e.ControllerSecrets.Get(ctx).ID
	book.Report(func(p *membership.Presence) { p.Damaged = seat })
	defer book.Report(func(p *membership.Presence) { p.Damaged = "" })
	for v := range book.Views(ctx) {
		remedy := "it is saved as a backup and rebuilt as soon as the other controllers have a quorum"
		if len(v.Where((*membership.Member).InEtcd)) <= 1 {
			remedy = "it is left as it is, and this controller has no scheduled backup"
			if all, _ := backupfile.List(layout.Backups); len(all) > 0 {
				remedy = "it is left as it is, and the newest backup is " + all[len(all)-1].Name
			}
		}
		e.Member.Withdraw(ctx, fmt.Errorf("%s; %s: %s", Damaged, remedy, damage))
	}
	return nil
}

// Discard saves etcd's data as a backup, and then removes it. home is its folder, or a link to that on a further disk.
func Discard(ctx context.Context, home string, origin Origin, keep Keep) error {
	if _, err := os.Lstat(home); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	folder, err := filepath.EvalSymlinks(home)
	if err != nil {
		return NotSaved(fmt.Errorf("its disk is not there: %w", err))
	}
	why := "unseated"
	if _, err := os.Stat(filepath.Join(folder, layout.EtcdDamaged)); err == nil {
		why = "damaged"
	}
	if err := keep(ctx, folder, origin, why); err != nil {
		return err
	}
	if err := Erase(datadir.ToMemberDir(folder)); err != nil {
		return err
	}
	// A link goes before its folder, since one that leads nowhere means that the disk is missing.
	if err := os.RemoveAll(home); err != nil {
		return err
	}
	if err := atomicfile.SyncDir(filepath.Dir(home)); err != nil {
		return err
	}
	return os.RemoveAll(folder)
}

const erasing = ".erasing"

// Erase removes a file or a folder that has been saved. A power cut leaves all of it under its name, or none.
func Erase(path string) error {
	if err := os.RemoveAll(path + erasing); err != nil {
		return err
	}
	if err := os.Rename(path, path+erasing); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := atomicfile.SyncDir(filepath.Dir(path)); err != nil {
		return err
	}
	return os.RemoveAll(path + erasing)
}
