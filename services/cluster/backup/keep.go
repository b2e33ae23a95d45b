package backup

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/services/cluster/configrollout"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// unknownID stands in for the ID of a cluster whose data does not have one.
const unknownID = "unknown0"

// A Archiver makes backups of data that no etcd is running on.
//
// If the data is damaged, or sealed with another key, no restore could take a backup of it. It then saves the files as
// they are: see [backupfile.Header.Raw]. So not even a bad sector keeps it from saving something.
type Archiver struct {
	// State is the state partition, and Dir the directory of backups there.
	State, Dir string
	Release    release.Release
	Examiner   etcd.Examiner
}

// NewArchiver returns one for the node's own state partition.
func NewArchiver(reaper *process.Reaper, r release.Release) Archiver {
	examiner := etcd.Examiner{Reaper: reaper, Program: layout.Init}
	return Archiver{State: layout.State, Dir: layout.Backups, Release: r, Examiner: examiner}
}

// Keep saves the data in etcd's directory as a backup that retention leaves alone. why becomes part of its name.
// It also saves the first release's leftovers, since the key that opens them is about to be erased.
func (k Archiver) Keep(ctx context.Context, dir string, origin etcd.Origin, why string) error {
	if err := k.KeepLeftovers(ctx, dir, origin); err != nil {
		return etcd.NotSaved(err)
	}
	if err := k.save(ctx, dir, origin, why); err != nil {
		return etcd.NotSaved(err)
	}
	return nil
}

// KeepLeftovers turns the copies of etcd's data that the first release left, which no restore takes, into backups.
// They are its snapshot before an upgrade, and the data that it put aside. dir is etcd's directory.
func (k Archiver) KeepLeftovers(ctx context.Context, dir string, origin etcd.Origin) error {
	for _, leftover := range []struct{ path, why string }{
		{filepath.Join(k.State, filepath.Base(layout.UpgradeSnapshot)), "upgrade"},
		{filepath.Join(k.State, filepath.Base(layout.EtcdData)) + layout.EtcdAside, "aside"},
		{dir + layout.EtcdAside, "aside"},
	} {
		if err := k.save(ctx, leftover.path, origin, leftover.why); err != nil {
			return fmt.Errorf("save %s: %w", leftover.path, err)
		}
		if err := etcd.Erase(leftover.path); err != nil {
			return err
		}
	}
	return nil
}

// CheckRoom reports whether Keep is likely to find room for the data in a directory, so that what leads to it can be
// refused while nothing has changed.
func (k Archiver) CheckRoom(dir string) error {
	database, _, err := etcd.Files(dir)
	if err != nil || database == "" {
		return err
	}
	info, err := os.Stat(database)
	if err != nil {
		return err
	}
	// The backup is compressed, and seldom half as large.
	backupSize := info.Size() / 2
	f, err := scratchFile(k.State, backupSize)
	if err != nil {
		return etcd.NotSaved(err)
	}
	f.Close()
	f, err = k.placeCopy(dir, info.Size(), backupSize)
	if err != nil {
		return etcd.NotSaved(err)
	}
	return f.Close()
}

// offlineData is etcd's data in a directory, or in a snapshot.
type offlineData struct {
	path string
	// database and log are "" where they are missing.
	database, log string
	// written is when the data last changed.
	written time.Time
}

func findOfflineData(path string) (offlineData, error) {
	data := offlineData{path: path, database: path}
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return offlineData{}, nil
	}
	if err != nil {
		return offlineData{}, err
	}
	if info.IsDir() {
		data.database, data.log, err = etcd.Files(path)
		if err != nil {
			return offlineData{}, err
		}
	}
	err = walkFiles(path, func(_ string, info fs.FileInfo) error {
		if info.ModTime().After(data.written) {
			data.written = info.ModTime()
		}
		return nil
	})
	return data, err
}

func walkFiles(root string, visit func(path string, info fs.FileInfo) error) error {
	return filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil || !info.Mode().IsRegular() {
			return err
		}
		return visit(path, info)
	})
}

// save makes a backup that a restore takes, if it can. If that does not hold everything, it also makes a raw one.
func (k Archiver) save(ctx context.Context, path string, origin etcd.Origin, why string) error {
	data, err := findOfflineData(path)
	if err != nil || (data.database == "" && data.log == "") {
		return err
	}
	h := k.header(origin, data.written, why)
	err = k.saveDatabase(ctx, data, origin, h)
	damage, damaged := errors.AsType[etcd.Damage](err)
	if !damaged {
		return err
	}
	h.Kept, h.Raw = why+"-raw", string(damage)
	return k.saveRaw(ctx, path, origin, h)
}

// saveRaw reads the files twice, since the header comes first and must say whether any blocks are unreadable.
func (k Archiver) saveRaw(ctx context.Context, path string, origin etcd.Origin, h backupfile.Header) error {
	announced, err := pack(io.Discard, path)
	if err != nil {
		return err
	}
	if announced {
		h.Raw += zeroFilled
	}
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() {
		holes, err := pack(writer, path)
		if holes && !announced {
			err = fmt.Errorf("a block in %s has just become unreadable", path)
		}
		writer.CloseWithError(err)
	}()
	return k.store(ctx, h, Contents{Secrets: origin.Secrets, MemberList: origin.MemberList}, reader)
}

func (k Archiver) header(origin etcd.Origin, written time.Time, why string) backupfile.Header {
	return backupfile.Header{
		Cluster: origin.Cluster,
		ID:      unknownID,
		Node:    origin.Node,
		Time:    written.UTC().Truncate(time.Second),
		Release: k.Release,
		Step:    origin.Step,
		Owner:   origin.Owner,
		Kept:    why,
	}
}

// KeepKeys saves a raw backup with no files in it, for data that stays on a disk which cannot be mounted.
// Without its keys that data would be of no use if the disk came back.
func (k Archiver) KeepKeys(ctx context.Context, origin etcd.Origin, written time.Time, mountErr error) error {
	h := k.header(origin, written, "keys-raw")
	h.Raw = fmt.Sprintf("it holds only the keys, since etcd's disk was not there: %.300v", mountErr)
	return k.store(ctx, h, Contents{Secrets: origin.Secrets, MemberList: origin.MemberList}, bytes.NewReader(nil))
}

// Export writes a backup of a directory that no etcd uses, with the writes in its log, and changes nothing there.
func (k Archiver) Export(ctx context.Context, out io.Writer, dir string, h backupfile.Header, c Contents) error {
	data, err := findOfflineData(dir)
	if err != nil {
		return err
	}
	if data.database == "" {
		return fmt.Errorf("%s has no database", dir)
	}
	database, summary, _, err := k.soundCopy(ctx, data)
	if err != nil {
		return fmt.Errorf("examine %s: %w", dir, err)
	}
	defer database.Close()
	h.Time, h.Revision, h.Examined = data.written.UTC().Truncate(time.Second), summary.Revision, true
	_, err = write(out, h, c, withHash(fromStart(database)))
	return err
}

// saveDatabase makes a backup that a restore takes. It returns an [etcd.Damage] if it has saved nothing, or not all.
func (k Archiver) saveDatabase(ctx context.Context, data offlineData, origin etcd.Origin, h backupfile.Header) error {
	if data.database == "" {
		return etcd.Damage("its database is gone")
	}
	database, summary, badLog, err := k.soundCopy(ctx, data)
	if err != nil {
		return err
	}
	defer database.Close()
	if summary.Revision == 0 { // The member never got any data.
		return badLog
	}
	contents, err := contentsOf(summary, origin)
	if err != nil {
		return etcd.Damage(err.Error())
	}
	if id, err := idFormat.Decode(summary.Values[idKey]); err == nil {
		h.ID = id
	}
	h.Revision, h.Examined = summary.Revision, true
	h.Step = min(h.Step, contents.MemberList.Keys.Rotation.Step)
	if err := k.store(ctx, h, contents, fromStart(database)); err != nil {
		return err
	}
	return badLog
}

// soundCopy is like examineCopy, but after damage it tries again without the log, since the database may be sound by
// itself. badLog is then the damage that the first try found.
func (k Archiver) soundCopy(ctx context.Context, data offlineData) (
	database *os.File, summary etcd.Summary, badLog, err error,
) {
	database, summary, err = k.examineCopy(ctx, data)
	if isDamage(err) && data.log != "" {
		badLog, data.log = err, ""
		database, summary, err = k.examineCopy(ctx, data)
	}
	return database, summary, badLog, err
}

// examineCopy returns a copy of the database that is up to date with the log. The data itself is only read.
func (k Archiver) examineCopy(ctx context.Context, data offlineData) (*os.File, etcd.Summary, error) {
	source, err := os.Open(data.database)
	if err != nil {
		return nil, etcd.Summary{}, err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return nil, etcd.Summary{}, err
	}
	database, err := k.placeCopy(filepath.Dir(data.path), info.Size(), 0)
	if err != nil {
		return nil, etcd.Summary{}, err
	}
	if err := copyDatabase(guardedWriter{ctx, database}, damageReader{source}, info.Size()); err != nil {
		database.Close()
		return nil, etcd.Summary{}, err
	}
	summary, err := k.Examiner.Replay(ctx, database, data.log)
	if err != nil {
		database.Close()
		return nil, etcd.Summary{}, err
	}
	return database, summary, nil
}

// copyDatabase copies a database or a snapshot. A snapshot ends with a hash, which it checks and leaves out.
// The size tells them apart, since a database is a whole number of sectors.
func copyDatabase(out io.Writer, in io.Reader, size int64) error {
	if size%512 != sha256.Size {
		_, err := io.Copy(out, in)
		return err
	}
	hash := sha256.New()
	if _, err := io.CopyN(io.MultiWriter(out, hash), in, size-sha256.Size); err != nil {
		return err
	}
	noted, err := io.ReadAll(in)
	if err == nil && !bytes.Equal(noted, hash.Sum(nil)) {
		return etcd.Damage("the snapshot does not match its hash")
	}
	return err
}

// contentsOf takes the membership and the configuration from the data, since the node may have later ones by now.
func contentsOf(summary etcd.Summary, origin etcd.Origin) (Contents, error) {
	list, err := membership.ListIn(summary.Values, summary.Revisions)
	if err != nil {
		return Contents{}, err
	}
	list.Records = map[string]*membership.Record{}
	for name, record := range origin.MemberList.Records {
		if m := origin.MemberList.Members[name]; m != nil && list.Accepts(name, m.Key) != nil {
			list.Records[name] = record
		}
	}
	settings, err := configrollout.InForceIn(summary.Values, origin.Secrets.Keys())
	return Contents{Secrets: origin.Secrets, MemberList: list, Config: settings}, err
}

// store writes a kept backup, reads it back, and only then gives it its name.
func (k Archiver) store(ctx context.Context, h backupfile.Header, c Contents, data io.Reader) error {
	dir := backupfile.KeptIn(k.Dir)
	if err := atomicfile.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	h, stored, err := chooseName(dir, h)
	if err != nil {
		return err
	}
	if stored {
		return atomicfile.SyncDir(dir)
	}
	f, err := scratchFile(dir, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	key, err := writeAndSync(ctx, f, h, c, withHash(data))
	if err != nil {
		return err
	}
	if err := readBack(f, key, io.Discard); err != nil {
		return err
	}
	return atomicfile.Name(f, filepath.Join(dir, h.Name()))
}

// chooseName moves a header's time on until its name is free, or is that of a sound backup of the same revision, which
// it reports. The same data thus gets the same name, and an erasure that keeps failing does not fill the disk.
func chooseName(dir string, h backupfile.Header) (_ backupfile.Header, stored bool, _ error) {
	for {
		revision, err := verifiedRevision(filepath.Join(dir, h.Name()))
		_, unreadable := errors.AsType[*fs.PathError](err)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return h, false, nil
		case unreadable:
			return h, false, err
		case err == nil && revision == h.Revision:
			return h, true, nil
		}
		h.Time = h.Time.Add(time.Second)
	}
}

func verifiedRevision(path string) (int64, error) {
	f, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	r, err := backupfile.NewReader(f)
	if err != nil {
		return 0, err
	}
	return r.Revision, r.Verify()
}
