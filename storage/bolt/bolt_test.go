package bolt

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/keelson-os/keelson/base/process"
)

var reaper *process.Reaper

func TestMain(m *testing.M) {
	if os.Args[0] == Examiner {
		Main()
	}
	reaper = process.NewReaper("")
	m.Run()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// filled returns an open database of many pages.
func filled(t *testing.T) *bbolt.DB {
	db, err := bbolt.Open(filepath.Join(t.TempDir(), "db"), 0o600, &bbolt.Options{PageSize: 4096, NoSync: true})
	check(t, err)
	t.Cleanup(func() { db.Close() })
	tx, err := db.Begin(true)
	check(t, err)
	bucket, err := tx.CreateBucket([]byte("bucket"))
	check(t, err)
	for i := range 100 {
		check(t, bucket.Put(fmt.Append(nil, i), make([]byte, 1000)))
	}
	check(t, tx.Commit())
	return db
}

func TestOnlyADamagedDatabaseIsFoundDamaged(t *testing.T) {
	const headers = 2 * 4096
	db := filled(t)
	sound, err := os.ReadFile(db.Path())
	check(t, err)
	noise := bytes.Repeat([]byte{0xa5}, len(sound))
	for name, c := range map[string]struct {
		content []byte
		damaged bool
	}{
		"sound":                   {sound, false},
		"missing":                 {nil, false},
		"empty":                   {[]byte{}, false},
		"overwritten":             {noise, true},
		"only its headers remain": {append(sound[:headers:headers], noise[headers:]...), true},
		"cut short":               {sound[:2*headers], true},
	} {
		path := filepath.Join(t.TempDir(), "db")
		if c.content != nil {
			check(t, os.WriteFile(path, c.content, 0o600))
		}
		if damage := examine(t.Context(), reaper, "/proc/self/exe", []string{path}); (damage != "") != c.damaged {
			t.Errorf("%s: the damage is %q", name, damage)
		}
	}
}

func TestADatabaseThatCannotBeExaminedIsNotDamaged(t *testing.T) {
	locked := filled(t).Path()
	for _, program := range []string{"/proc/self/exe", "/bin/false", filepath.Join(t.TempDir(), "missing")} {
		if damage := examine(t.Context(), reaper, program, []string{locked}); damage != "" {
			t.Errorf("%s found the damage %q", program, damage)
		}
	}
}

func TestAShortageIsNoDamage(t *testing.T) {
	for errno, damaged := range map[syscall.Errno]bool{
		syscall.ENOSPC: false,
		syscall.ENOMEM: false,
		syscall.EMFILE: false,
		syscall.EROFS:  false,
		syscall.EACCES: false,
		syscall.EIO:    true,
	} {
		damage, undecided := Judge(&fs.PathError{Op: "read", Path: "db", Err: errno})
		if (damage != "") != damaged || (undecided == nil) != damaged {
			t.Errorf("%v: the damage is %q, and the error %v", errno, damage, undecided)
		}
	}
}
