package etcd_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
)

// memberProcess runs a member where it may crash. It replies with the first health that ends its start.
var memberProcess = process.Task[memberTask, etcd.Health]{Name: "test-member"}

type memberTask struct {
	Config etcd.Config
	// UntilDamaged lets it run on after it has reported good health.
	UntilDamaged bool
}

func runMember(task memberTask, answer func(etcd.Health, error)) {
	wal.SegmentSizeBytes = segmentSize
	answer(etcd.Health{}, etcd.Run(context.Background(), task.Config, func(h etcd.Health) error {
		if h.Reason == reason.EtcdDamaged || h.Trouble == "" && !task.UntilDamaged {
			answer(h, nil)
		}
		return nil
	}))
}

func start(t *testing.T, task memberTask) (etcd.Health, error) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	health, err := memberProcess.Run(ctx, examiner.Reaper, examiner.Program, task)
	if ctx.Err() != nil {
		t.Fatalf("etcd has neither started nor failed: %v", err)
	}
	return health, err
}

const segmentSize = 32 << 10

func useSmallSegments(t *testing.T) {
	usual := wal.SegmentSizeBytes
	wal.SegmentSizeBytes = segmentSize
	t.Cleanup(func() { wal.SegmentSizeBytes = usual })
}

// files is the directory of a stopped member, which a test damages.
type files struct {
	*testing.T
	dir string
}

func (f files) path(name string) string { return filepath.Join(f.dir, "member", name) }

func (f files) database() string { return f.path("snap/db") }

// segment returns a file of the log. A negative number counts from the end.
func (f files) segment(i int) string {
	all, _ := filepath.Glob(f.path("wal/*.wal"))
	if len(all) < 3 {
		f.Fatalf("the log has only the files %v", all)
	}
	return all[(i+len(all))%len(all)]
}

func (f files) read(path string) []byte {
	content, err := os.ReadFile(path)
	etcdtest.Check(f, err)
	return content
}

func (f files) write(path string, content []byte) {
	etcdtest.Check(f, os.WriteFile(path, content, 0o600))
}

func (f files) remove(path string) { etcdtest.Check(f, os.Remove(path)) }

func (f files) cut(path string, size int) { f.write(path, f.read(path)[:size]) }

func (f files) scribble(path string, from int) {
	content := f.read(path)
	rand.Read(content[from:])
	f.write(path, content)
}

func (f files) replace(path, old, with string) {
	content := f.read(path)
	if !bytes.Contains(content, []byte(old)) {
		f.Fatalf("%s holds no %s", path, old)
	}
	f.write(path, bytes.ReplaceAll(content, []byte(old), []byte(with)))
}

// put changes a record and leaves the database's pages sound. With no key, it changes the bucket's last record.
func (f files) put(bucket, key, value []byte) {
	db, err := bbolt.Open(f.database(), 0o600, &bbolt.Options{NoSync: true})
	etcdtest.Check(f, err)
	defer db.Close()
	etcdtest.Check(f, db.Update(func(tx *bbolt.Tx) error {
		if key == nil {
			key, _ = tx.Bucket(bucket).Cursor().Last()
		}
		return tx.Bucket(bucket).Put(bytes.Clone(key), value)
	}))
}

// extendLog lets add write records that have sound checksums.
func (f files) extendLog(add func(log *wal.WAL, state *raftpb.HardState) error) {
	log, err := wal.Open(zap.NewNop(), f.path("wal"), &walpb.Snapshot{Index: new(uint64(0)), Term: new(uint64(0))})
	etcdtest.Check(f, err)
	defer log.Close()
	_, state, _, err := log.ReadAll()
	etcdtest.Check(f, err)
	etcdtest.Check(f, add(log, state))
}

// snapshot notes one in the log, as etcd does every 10,000 entries. It returns the name of the file in which a leader
// would send its database.
func (f files) snapshot() (sent string) {
	f.extendLog(func(log *wal.WAL, state *raftpb.HardState) error {
		sent = f.path(fmt.Sprintf("snap/%016x.snap.db", state.GetCommit()))
		return log.SaveSnapshot(&walpb.Snapshot{Index: state.Commit, Term: state.Term, ConfState: &raftpb.ConfState{}})
	})
	return sent
}

// tearLog leaves the last record half written, as a power cut may.
func (f files) tearLog() {
	marker := bytes.Repeat([]byte("torn"), 1000)
	f.extendLog(func(log *wal.WAL, state *raftpb.HardState) error {
		entry := &raftpb.Entry{Index: new(state.GetCommit() + 1), Term: state.Term, Data: marker}
		return log.Save(&raftpb.HardState{}, []*raftpb.Entry{entry})
	})
	content := f.read(f.segment(-1))
	clear(content[bytes.Index(content, marker)+100:])
	f.write(f.segment(-1), content)
}

func (f files) setAppliedIndex(index uint64) {
	f.put(schema.Meta.Name(), schema.MetaConsistentIndexKeyName, binary.BigEndian.AppendUint64(nil, index))
}

// withLongLog returns the directory of a stopped member whose log has several files.
func withLongLog(t *testing.T) string {
	m := etcdtest.Alone(t)
	client := m.Dial()
	for i := range 13 {
		_, err := client.Put(t.Context(), fmt.Sprint("/registry/", i), strings.Repeat("value", 2000))
		etcdtest.Check(t, err)
	}
	_, err := client.Grant(t.Context(), 3600)
	etcdtest.Check(t, err)
	m.Stop()
	return m.Dir()
}

var errStopped = errors.New("etcd has stopped")

// verdict does something to a copy of a member's data. It returns the damage that is then found, and why a real etcd
// does not start on that copy.
func verdict(t *testing.T, original string, damage func(files)) (found etcd.Damage, failure error) {
	config := etcdtest.New(t).Member("alone").Config()
	etcdtest.Check(t, os.CopyFS(config.DataDir, os.DirFS(original)))
	damage(files{t, config.DataDir})
	// The service looks at the files after a failure, and an unrelated failure may come before etcd has touched them.
	before, _ := errors.AsType[etcd.Damage](etcd.Diagnose(t.Context(), examiner, config, errStopped))
	_, failure = start(t, memberTask{Config: config})
	found, _ = errors.AsType[etcd.Damage](etcd.Diagnose(t.Context(), examiner, config, errStopped))
	if before != "" && found == "" {
		t.Errorf("only before etcd's start is there the damage %q", before)
	}
	return found, failure
}

func TestDataIsDamagedExactlyIfEtcdCannotStartOnIt(t *testing.T) {
	useSmallSegments(t)
	original, garbage := withLongLog(t), []byte{0xff, 0xff, 0xff}
	fatal := map[string]func(files){
		"the database's pages are overwritten": func(f files) { f.scribble(f.database(), 8192) },
		"the whole database is overwritten":    func(f files) { f.scribble(f.database(), 0) },
		"the database is cut short":            func(f files) { f.cut(f.database(), 16384) },
		"a key's record is garbage":            func(f files) { f.put(schema.Key.Name(), nil, garbage) },
		"a lease's record is garbage":          func(f files) { f.put(schema.Lease.Name(), nil, garbage) },
		"a member's record is garbage":         func(f files) { f.put(schema.Members.Name(), nil, garbage) },
		"an alarm is garbage":                  func(f files) { f.put(schema.Alarm.Name(), garbage, []byte{}) },
		"the database is gone":                 func(f files) { f.snapshot(); f.remove(f.database()) },
		"the database is empty":                func(f files) { f.snapshot(); f.cut(f.database(), 0) },
		"the database is older than the log":   func(f files) { f.snapshot(); f.setAppliedIndex(2) },
		"the leader's snapshot is garbage": func(f files) {
			f.write(f.snapshot(), bytes.Repeat(garbage, 10000))
			f.setAppliedIndex(2)
		},
		"the log's first file has rotted": func(f files) { f.replace(f.segment(0), "/registry/", "/rotten!!/") },
		"the log's last file has rotted":  func(f files) { f.replace(f.segment(-1), "/registry/", "/rotten!!/") },
		"the log is overwritten":          func(f files) { f.scribble(f.segment(0), 0) },
		"the log's first file is gone":    func(f files) { f.remove(f.segment(0)) },
		"a file in the log is gone":       func(f files) { f.remove(f.segment(1)) },
		"a file in the log is cut short":  func(f files) { f.cut(f.segment(1), 5000) },
		"a file in the log is empty":      func(f files) { f.cut(f.segment(1), 0) },
		"the log lacks committed entries": func(f files) {
			f.extendLog(func(log *wal.WAL, state *raftpb.HardState) error {
				return log.Save(&raftpb.HardState{Term: state.Term, Commit: new(state.GetCommit() + 9)}, nil)
			})
		},
	}
	harmless := map[string]func(files){
		"nothing has happened":      func(files) {},
		"the log has a snapshot":    func(f files) { f.snapshot() },
		"the log's end is torn":     func(f files) { f.tearLog() },
		"the database lags its log": func(f files) { f.setAppliedIndex(5) },
		"a Raft snapshot has rotted": func(f files) {
			f.snapshot()
			f.write(f.path("snap/0000000000000002-0000000000000005.snap"), garbage)
		},
		"the leader's snapshot is not installed yet": func(f files) {
			f.write(f.snapshot(), f.read(f.database()))
			f.setAppliedIndex(2)
		},
		"the first start was cut short": func(f files) {
			etcdtest.Check(f, os.RemoveAll(f.path("wal")))
			f.cut(f.database(), 0)
		},
	}
	for name, damage := range fatal {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if found, failure := verdict(t, original, damage); found == "" || failure == nil {
				t.Errorf("the damage is %q, and etcd's failure %.2000v", found, failure)
			}
		})
	}
	for name, change := range harmless {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if found, failure := verdict(t, original, change); found != "" || failure != nil {
				t.Errorf("the damage is %q, and etcd's failure %.2000v", found, failure)
			}
		})
	}
}

func TestADatabaseThatIsAheadOfItsLogIsNoDamage(t *testing.T) {
	config := used(t).Config()
	files{t, config.DataDir}.setAppliedIndex(1000)
	if err := etcd.Diagnose(t.Context(), examiner, config, errStopped); !errors.Is(err, errStopped) {
		t.Errorf("it was judged as %v", err)
	}
}

func TestAFailureIsNoDamageWhateverItSays(t *testing.T) {
	config := used(t).Config()
	failure := errors.New("proto: failed to unmarshal: crc mismatch")
	if err := etcd.Diagnose(t.Context(), examiner, config, failure); !errors.Is(err, failure) {
		t.Errorf("sound data was judged as %v", err)
	}
	f := files{t, config.DataDir}
	f.scribble(f.database(), 0)
	broken := etcd.Examiner{Reaper: examiner.Reaper, Program: "/bin/false"}
	if err := etcd.Diagnose(t.Context(), broken, config, failure); !errors.Is(err, failure) {
		t.Errorf("data that could not be examined was judged as %v", err)
	}
}

func TestADamagedLogDoesNotEndTheRetriesOfAnOrder(t *testing.T) {
	useSmallSegments(t)
	config := etcd.Config{DataDir: withLongLog(t), Order: write(t, filepath.Join(t.TempDir(), "order"))}
	f := files{t, config.DataDir}
	f.scribble(f.segment(0), 0)
	if err := etcd.Diagnose(t.Context(), examiner, config, errNoRoom); !errors.Is(err, errNoRoom) {
		t.Errorf("the failure became %v", err)
	}
}

func TestAFollowerWhoseDiskIsRolledBackReportsDamage(t *testing.T) {
	useSmallSegments(t)
	cluster := etcdtest.New(t)
	leader, follower := cluster.Member("a"), cluster.Member("b")
	leader.Start()
	client := leader.Dial()
	_, err := client.MemberAddAsLearner(t.Context(), []string{cluster.PeerURL("b")})
	etcdtest.Check(t, err)
	writeToBoth := func() {
		follower.Start("a", "b")
		defer follower.Stop()
		put, err := client.Put(t.Context(), "key", "value")
		etcdtest.Check(t, err)
		graphtest.Eventually(t, time.Minute, func() error {
			if h := follower.Health(); h.Revision < put.Header.Revision || h.Reason != reason.EtcdCatchingUp {
				return fmt.Errorf("its health is %+v", h)
			}
			return nil
		})
	}
	writeToBoth()
	earlier := follower.Config()
	earlier.DataDir = t.TempDir()
	etcdtest.Check(t, os.CopyFS(earlier.DataDir, os.DirFS(follower.Dir())))
	writeToBoth()

	health, err := start(t, memberTask{Config: earlier, UntilDamaged: true})
	if health.Reason != reason.EtcdDamaged {
		t.Errorf("its health is %+v; error: %v", health, err)
	}
}
