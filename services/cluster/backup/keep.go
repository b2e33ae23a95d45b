package backup

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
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

// unknownID stands in for that of a cluster whose data does not tell it.
const unknownID = "unknown0"

// A Keeper makes backups of data that no etcd is running on.
//
// What it cannot make into one that a restore takes, because it is damaged or sealed by another key, it saves as it
// is: see [backupfile.Header.Raw]. So not even a bad sector in a file keeps it from saving something.
type Keeper struct {
	// State is the state partition, and Dir the folder of backups there.
	State, Dir string
	Release    release.Release
	Examiner   etcd.Examiner
}

// NewKeeper returns a node's.
func NewKeeper(reaper *process.Reaper, r release.Release) Keeper {
	examiner := etcd.Examiner{Reaper: reaper, Program: layout.Init}
	return Keeper{State: layout.State, Dir: layout.Backups, Release: r, Examiner: examiner}
}

// Keep is a [etcd.Keep]. It also saves the leftovers, since the key that opens them is about to go.
func (k Keeper) Keep(ctx context.Context, folder string, origin etcd.Origin, why string) error {
	err := k.KeepLeftovers(ctx, folder, origin)
	if err == nil {
		err = k.save(ctx, folder, origin, why)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", etcd.Unkept, err)
	}
	return nil
}

// KeepLeftovers turns the copies of etcd's data that the first release left, which no restore takes, into backups.
// They are its snapshot before an upgrade, and the data that it put aside. folder is etcd's.
func (k Keeper) KeepLeftovers(ctx context.Context, folder string, origin etcd.Origin) error {
	for _, leftover := range []struct{ path, why string }{
		{filepath.Join(k.State, filepath.Base(layout.UpgradeSnapshot)), "upgrade"},
		{filepath.Join(k.State, filepath.Base(layout.EtcdData)) + layout.EtcdAside, "aside"},
		{folder + layout.EtcdAside, "aside"},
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

// CheckRoom reports whether Keep is likely to find room for the data in a folder, so that what leads to it can be
// refused while nothing has changed.
func (k Keeper) CheckRoom(folder string) error {
	database, _, err := etcd.Files(folder)
	if err != nil || database == "" {
		return err
	}
	info, err := os.Stat(database)
	if err != nil {
		return err
	}
	// The backup is compressed, and seldom half as large.
	f, err := scratch(k.State, info.Size()/2)
	if err == nil {
		f.Close()
		f, err = k.placeCopy(folder, info.Size(), info.Size()/2)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", etcd.Unkept, err)
	}
	return f.Close()
}

// atRest is etcd's data in a folder, or in a snapshot.
type atRest struct {
	path string
	// database and log are "" where they are missing.
	database, log string
	// written is when it last changed.
	written time.Time
}

func findAtRest(path string) (atRest, error) {
	data := atRest{path: path, database: path}
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return atRest{}, nil
	} else if err != nil {
		return atRest{}, err
	}
	if info.IsDir() {
		if data.database, data.log, err = etcd.Files(path); err != nil {
			return atRest{}, err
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

// save makes a backup that a restore takes if it can, and a raw one if that does not hold everything.
func (k Keeper) save(ctx context.Context, path string, origin etcd.Origin, why string) error {
	data, err := findAtRest(path)
	if err != nil || data.database == "" && data.log == "" {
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

// saveRaw reads the files twice, since the header comes first and must tell of any holes.
func (k Keeper) saveRaw(ctx context.Context, path string, origin etcd.Origin, h backupfile.Header) error {
	told, err := pack(io.Discard, path)
	if err != nil {
		return err
	}
	if told {
		h.Raw += zeroFilled
	}
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() {
		holes, err := pack(writer, path)
		if holes && !told {
			err = fmt.Errorf("a block in %s has just become unreadable", path)
		}
		writer.CloseWithError(err)
	}()
	return k.store(ctx, h, Contents{Secrets: origin.Secrets, MemberList: origin.MemberList}, reader)
}

func (k Keeper) header(origin etcd.Origin, written time.Time, why string) backupfile.Header {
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
func (k Keeper) KeepKeys(ctx context.Context, origin etcd.Origin, written time.Time, unmounted error) error {
	h := k.header(origin, written, "keys-raw")
	h.Raw = fmt.Sprintf("it holds only the keys, since etcd's disk was not there: %.300v", unmounted)
	return k.store(ctx, h, Contents{Secrets: origin.Secrets, MemberList: origin.MemberList}, bytes.NewReader(nil))
}

// Export writes a backup of a folder that no etcd uses, with the writes in its log, and changes nothing there.
func (k Keeper) Export(ctx context.Context, out io.Writer, folder string, h backupfile.Header, c Contents) error {
	data, err := findAtRest(folder)
	if err != nil {
		return err
	}
	if data.database == "" {
		return fmt.Errorf("%s has no database", folder)
	}
	database, summary, _, err := k.soundCopy(ctx, data)
	if err != nil {
		return fmt.Errorf("examine %s: %w", folder, err)
	}
	defer database.Close()
	h.Time, h.Revision, h.Examined = data.written.UTC().Truncate(time.Second), summary.Revision, true
	_, err = write(out, h, c, withHash(io.NewSectionReader(database, 0, math.MaxInt64)))
	return err
}

// saveDatabase returns a [etcd.Damage] if it has saved nothing, or less than there is.
func (k Keeper) saveDatabase(ctx context.Context, data atRest, origin etcd.Origin, h backupfile.Header) error {
	if data.database == "" {
		return etcd.Damage("its database is gone")
	}
	database, summary, badLog, err := k.soundCopy(ctx, data)
	if err != nil {
		return err
	}
	defer database.Close()
	if summary.Revision == 0 { // a member that never got any data
		return badLog
	}
	contents, err := contentsOf(summary, origin)
	if err != nil {
		return etcd.Damage(err.Error())
	}
	if id, err := idFormat.Decode(summary.Values[idKey]); err == nil {
		h.ID = id
	}
	h.Revision, h.Step, h.Examined = summary.Revision, min(h.Step, contents.MemberList.Keys.Rotation.Step), true
	if err := k.store(ctx, h, contents, io.NewSectionReader(database, 0, math.MaxInt64)); err != nil {
		return err
	}
	return badLog
}

// soundCopy is examineCopy, but after damage it tries again without the log, since the database may be sound by
// itself. badLog is that damage.
func (k Keeper) soundCopy(ctx context.Context, data atRest) (
	database *os.File, summary etcd.Summary, badLog, err error,
) {
	database, summary, err = k.examineCopy(ctx, data)
	if _, damaged := errors.AsType[etcd.Damage](err); damaged && data.log != "" {
		badLog, data.log = err, ""
		database, summary, err = k.examineCopy(ctx, data)
	}
	return database, summary, badLog, err
}

// examineCopy returns a copy of the database that is up to date with the log. The data itself is only read.
func (k Keeper) examineCopy(ctx context.Context, data atRest) (*os.File, etcd.Summary, error) {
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
	var summary etcd.Summary
	if err = copyDatabase(careful{ctx, database}, suspect{source}, info.Size()); err == nil {
		summary, err = k.Examiner.Replay(ctx, database, data.log)
	}
	if err != nil {
		database.Close()
		return nil, etcd.Summary{}, err
	}
	return database, summary, nil
}

// copyDatabase checks and leaves out the hash that ends a snapshot. A database is whole sectors, and has none.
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
	roster, err := membership.ListIn(summary.Values, summary.Revisions)
	if err != nil {
		return Contents{}, err
	}
	roster.Records = map[string]*membership.Record{}
	for name, record := range origin.MemberList.Records {
		if m := origin.MemberList.Members[name]; m != nil && roster.Accepts(name, m.Key) != nil {
			roster.Records[name] = record
		}
	}
	settings, err := configrollout.InForceIn(summary.Values, origin.Secrets.Keys())
	return Contents{origin.Secrets, roster, settings}, err
}

// store writes a kept backup, reads it back, and only then gives it its name.
//
// The same data gets the same name, so an erasure that fails again and again does not fill the disk with copies.
func (k Keeper) store(ctx context.Context, h backupfile.Header, c Contents, data io.Reader) error {
	dir := backupfile.KeptIn(k.Dir)
	if err := atomicfile.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for ; ; h.Time = h.Time.Add(time.Second) {
		revision, err := verifiedRevision(filepath.Join(dir, h.Name()))
		if errors.Is(err, fs.ErrNotExist) {
			break
		} else if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
			return err
		} else if err == nil && revision == h.Revision {
			return atomicfile.SyncDir(dir)
		}
	}
	f, err := scratch(dir, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	key, err := seal(ctx, f, h, c, withHash(data))
	if err != nil {
		return err
	}
	if err := readBack(f, key, io.Discard); err != nil {
		return err
	}
	return atomicfile.Name(f, filepath.Join(dir, h.Name()))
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

// withHash ends data with its SHA-256, as etcd ends a snapshot.
func withHash(data io.Reader) io.Reader {
	hash := sha256.New()
	return io.MultiReader(io.TeeReader(data, hash), &lateReader{make: func() []byte { return hash.Sum(nil) }})
}

// A lateReader makes its content when it is first read.
type lateReader struct {
	make    func() []byte
	content *bytes.Reader
}

func (l *lateReader) Read(p []byte) (int, error) {
	if l.content == nil {
		l.content = bytes.NewReader(l.make())
	}
	return l.content.Read(p)
}
