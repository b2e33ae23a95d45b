package etcd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"go.etcd.io/etcd/server/v3/storage/datadir"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/storage/bolt"
)

// ExaminerName is the name of the process that [ExaminerMain] is.
const ExaminerName = "examine-etcd"

// An Examiner reads copies of etcd's database. It does so in a process of its own, since damage can end that.
// Its methods return a [Damage] for a fault in the data, and any other error if they could not tell.
type Examiner struct {
	Reaper *process.Reaper
	// Program is [ExaminerMain] when it is started as [ExaminerName].
	Program string
}

// A Summary is what a sound database holds.
type Summary struct {
	// Revision is 0 if it holds nothing.
	Revision int64
	// These two have the keys that are Keelson's, and not Kubernetes'.
	Values    map[string][]byte
	Revisions map[string]int64
	// Changed is a key whose value is not what it was at the last examination, though nobody has written it since.
	Changed string
}

// An examination is one task for the process.
type examination struct {
	Database string
	// Log, if set, is the folder of a write-ahead log to bring the database up to date with.
	Log string
	// Sums, if set, is the file with the checksums of the last examination, which count if they are of Cluster.
	Sums    string
	Cluster uint64
}

// Both ends come from one image, and these two are never stored.
var (
	examinationFormat = atomicfile.Format[examination]{Name: "examination", Version: 1}
	summaryFormat     = atomicfile.Format[Summary]{Name: "summary", Version: 1}
)

// pathOf lets another process open a file that may have no name.
func pathOf(f *os.File) string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), f.Fd()) }

// Examine checks every page and every record of a database.
func (e Examiner) Examine(ctx context.Context, database *os.File) (Summary, error) {
	return e.run(ctx, examination{Database: pathOf(database)})
}

// Compare is Examine for a snapshot of the member in a folder. It also compares each value with the checksum that
// the last call noted there. etcd never rewrites a record, so this needs no other member to compare with.
func (e Examiner) Compare(ctx context.Context, snapshot *os.File, folder string, cluster uint64) (Summary, error) {
	sums := filepath.Join(datadir.ToMemberDir(folder), sumsFile)
	return e.run(ctx, examination{Database: pathOf(snapshot), Sums: sums, Cluster: cluster})
}

// Replay is Examine for a copy of a stopped member's database. It first adds what only the log holds, if there is one.
func (e Examiner) Replay(ctx context.Context, database *os.File, log string) (Summary, error) {
	return e.run(ctx, examination{Database: pathOf(database), Log: log})
}

func (e Examiner) run(ctx context.Context, task examination) (Summary, error) {
	input, err := examinationFormat.Encode(task)
	if err != nil {
		return Summary{}, err
	}
	// A summary holds the configuration's history, which is more than a process may print.
	reader, writer, err := os.Pipe()
	if err != nil {
		return Summary{}, err
	}
	defer reader.Close()
	output := make(chan []byte, 1)
	go func() {
		data, _ := io.ReadAll(reader) // what is cut short does not decode
		output <- data
	}()
	_, err = e.Reaper.RunAs(ctx, e.Program, input, ExaminerName, pathOf(writer))
	writer.Close()
	data := <-output
	if damage := bolt.Finding(err); damage != "" {
		return Summary{}, Damage(damage)
	} else if err != nil {
		return Summary{}, fmt.Errorf("examine etcd's data: %w", err)
	}
	return summaryFormat.Decode(data)
}

// ExaminerMain is the examiner's process. It reads its task, and writes a summary to the path that it is given.
func ExaminerMain() {
	fail := func(err error) {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1) // which says nothing of the data
	}
	task, err := examinationFormat.Load("/proc/self/fd/0")
	if err != nil {
		fail(err)
	}
	found, err := task.read()
	if err != nil {
		bolt.Exit(err)
	}
	if task.Sums != "" {
		if found.Changed, err = found.compare(task.Sums, task.Cluster); err != nil {
			fail(err)
		}
	}
	output, err := summaryFormat.Encode(found.Summary)
	if err != nil {
		fail(err)
	}
	if err := os.WriteFile(os.Args[1], output, 0); err != nil {
		fail(err)
	}
	os.Exit(0)
}

func (task examination) read() (records, error) {
	if info, err := os.Stat(task.Database); err != nil {
		return records{}, err
	} else if info.Size() == 0 {
		return records{}, emptyBeside(task.Log)
	}
	found, err := readChecked(task.Database) // etcd's own code trusts what it reads
	if err != nil || task.Log == "" {
		return found, err
	}
	if err := replay(task.Database, task.Log); err != nil {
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

// Files returns the database and the log's folder in one of etcd's folders, or "" for each that is not there.
// It also takes the inner folder, "member".
func Files(folder string) (database, log string, err error) {
	member := datadir.ToMemberDir(folder)
	if _, err := os.Stat(member); errors.Is(err, fs.ErrNotExist) {
		member = folder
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
