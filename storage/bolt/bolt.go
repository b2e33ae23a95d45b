// Package bolt tells whether a bbolt database, such as etcd's and containerd's, is damaged.
//
// bbolt maps the file and trusts what it finds there, so reading a damaged one can end the process. The reading is
// therefore done by a process of its own: the init binary, under the name [Examiner].
package bolt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bbolterrors "go.etcd.io/bbolt/errors"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/process"
)

// Examiner is the name of the process.
const Examiner = "examine-bolt"

// The examiner's exit statuses. Go's own for a panic or a fault is damaged too.
const undecided, damaged = 1, 2

// Examine says how the first damaged one of some databases is damaged, or returns "". None may be open.
// One that is missing, or that could not be examined, is not damaged.
func Examine(ctx context.Context, reaper *process.Reaper, paths ...string) string {
	for _, path := range paths {
		_, err := reaper.RunAs(ctx, layout.Init, nil, Examiner, path)
		if damage := Finding(err); damage != "" {
			return path + ": " + damage
		}
	}
	return ""
}

// Finding returns the damage that an examiner's failure tells of, or "" if it tells of none.
func Finding(failure error) string {
	exit, ok := errors.AsType[process.ExitError](failure)
	if !ok || exit.ExitStatus() != damaged {
		return ""
	}
	cause, _, _ := strings.Cut(failure.Error(), " goroutine ")
	return fmt.Sprintf("%.200s", cause)
}

// Main is the examiner.
func Main() {
	err := Check(os.Args[1])
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	Exit(err)
}

// Exit ends an examiner so that [Finding] tells damage from a machine that is short of something.
func Exit(err error) {
	if err == nil {
		os.Exit(0)
	}
	fmt.Fprintln(os.Stderr, err)
	shortages := []error{
		bbolterrors.ErrTimeout, syscall.ENOMEM, syscall.ENFILE, syscall.EMFILE,
		syscall.ENOSPC, syscall.EROFS, fs.ErrPermission,
	}
	if slices.ContainsFunc(shortages, func(shortage error) bool { return errors.Is(err, shortage) }) {
		os.Exit(undecided)
	}
	os.Exit(damaged)
}

// Check follows every page of a database. Only an examiner may call it.
func Check(path string) error {
	if info, err := os.Stat(path); err != nil || info.Size() == 0 { // bbolt makes an empty one afresh
		return err
	}
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, PreLoadFreelist: true, Timeout: time.Second})
	if err != nil {
		return err
	}
	defer db.Close()
	return db.View(func(tx *bbolt.Tx) (first error) {
		for err := range tx.Check() {
			first = cmp.Or(first, err)
		}
		return first
	})
}
