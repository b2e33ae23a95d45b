package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"go.etcd.io/etcd/server/v3/storage/datadir"

	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/storage/bolt"
)

// ExaminerName is the name of the process whose main function is [ExaminerMain].
const ExaminerName = "examine-etcd"

// An Examiner reads etcd's data. It does so in a process of its own, since damage can crash the reader.
// Its methods return a [Damage] for a fault in the data, and any other error if they could not tell.
type Examiner struct {
	Reaper *process.Reaper
	// Program calls [ExaminerMain] when it is started under the name [ExaminerName].
	Program string
}

// A Summary is what a sound database holds.
type Summary struct {
	// Revision is 0 if it holds nothing.
	Revision int64
	// Values and Revisions hold Keelson's own keys, and not Kubernetes'.
	Values    map[string][]byte
	Revisions map[string]int64
	// Changed is a key whose value is not what it was at the last examination, though nobody has written it since.
	Changed string
}

// An examination is one task for the process.
type examination struct {
	// Stopped, if set, is the member whose own files are to be checked. The other fields are then unused.
	Stopped *stoppedMember
	// Database is a snapshot, or a copy of a member's database.
	Database string
	// Log, if set, is the directory of a write-ahead log to bring the database up to date with.
	Log string
	// Sums, if set, is the file with the checksums of the last examination, which count if they are of Cluster.
	Sums    string
	Cluster uint64
}

// A finding is the reply to an examination.
type finding struct {
	// Damage is "" for sound data.
	Damage  string
	Summary Summary
}

var examinerTask = process.Task[examination, finding]{Name: ExaminerName}

// pathOf lets another process open a file that may have no name.
func pathOf(f *os.File) string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), f.Fd()) }

// Examine checks every page and every record of a database.
func (e Examiner) Examine(ctx context.Context, database *os.File) (Summary, error) {
	return e.run(ctx, examination{Database: pathOf(database)})
}

// Compare is Examine for a snapshot of the member in a directory. It also compares each value with the checksum that
// the last call noted there. etcd never rewrites a record, so this needs no other member to compare with.
func (e Examiner) Compare(ctx context.Context, snapshot *os.File, dir string, cluster uint64) (Summary, error) {
	sums := filepath.Join(datadir.ToMemberDir(dir), sumsFile)
	return e.run(ctx, examination{Database: pathOf(snapshot), Sums: sums, Cluster: cluster})
}

// Replay is Examine for a copy of a stopped member's database. It first adds what only the log holds, if there
// is a log.
func (e Examiner) Replay(ctx context.Context, database *os.File, log string) (Summary, error) {
	return e.run(ctx, examination{Database: pathOf(database), Log: log})
}

func (e Examiner) run(ctx context.Context, task examination) (Summary, error) {
	found, err := examinerTask.Run(ctx, e.Reaper, e.Program, task)
	if damage := cmp.Or(found.Damage, bolt.Crash(err)); damage != "" {
		return Summary{}, Damage(damage)
	}
	if err != nil {
		return Summary{}, fmt.Errorf("examine etcd's data: %w", err)
	}
	return found.Summary, nil
}

// ExaminerMain is the main function of the examiner's process.
func ExaminerMain() {
	examinerTask.Main(func(task examination, answer func(finding, error)) {
		answer(task.examine(func(err error) { answer(judge(err)) }))
	})
}

// judge turns an error from reading the data into a finding, unless it says nothing about the data.
func judge(err error) (finding, error) {
	damage, undecided := bolt.Judge(err)
	return finding{Damage: damage}, undecided
}

// examine calls abort, which must not return, if etcd's own code gives up on the data.
func (task examination) examine(abort func(error)) (finding, error) {
	if task.Stopped != nil {
		return task.Stopped.examine()
	}
	found, err := task.read(abort)
	if err != nil {
		return judge(err)
	}
	if task.Sums != "" {
		found.Changed, err = found.compare(task.Sums, task.Cluster)
	}
	return finding{Summary: found.Summary}, err
}

func (task examination) read(abort func(error)) (records, error) {
	info, err := os.Stat(task.Database)
	if err != nil {
		return records{}, err
	}
	if info.Size() == 0 {
		return records{}, emptyBeside(task.Log)
	}
	found, err := readChecked(task.Database) // etcd's own code trusts what it reads
	if err != nil || task.Log == "" {
		return found, err
	}
	if err := replay(task.Database, task.Log, abort); err != nil {
		return records{}, fmt.Errorf("its log: %w", err)
	}
	return readChecked(task.Database)
}

func readChecked(database string) (records, error) {
	if err := bolt.Check(database); err != nil {
		return records{}, err
	}
	return readRecords(database)
}

// emptyBeside is the error for a database of no bytes. With no log, its member has only just been made.
func emptyBeside(log string) error {
	if log == "" {
		return nil
	}
	return errors.New("its database is empty")
}

// Files returns the database and the log's directory in a member's directory, or "" for each that is not there.
// It also takes the inner directory, "member".
func Files(dir string) (database, log string, err error) {
	member := datadir.ToMemberDir(dir)
	if _, err := os.Stat(member); errors.Is(err, fs.ErrNotExist) {
		member = dir
	}
	database = filepath.Join(member, "snap", "db")
	if _, err := os.Stat(database); errors.Is(err, fs.ErrNotExist) {
		database = ""
	} else if err != nil {
		return "", "", err
	}
	segments, err := os.ReadDir(filepath.Join(member, "wal"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", "", err
	}
	for _, segment := range segments {
		if filepath.Ext(segment.Name()) == ".wal" {
			log = filepath.Join(member, "wal")
		}
	}
	return database, log, nil
}
