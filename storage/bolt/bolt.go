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
	"strings"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bbolterrors "go.etcd.io/bbolt/errors"

	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/services/process"
)

// Examiner is the name of the process.
const Examiner = "examine-bolt"

// The examiner's exit statuses. Go's own for a panic or a fault is damaged too.
const undecided, damaged = 1, 2

// Examine says how the first damaged one of some databases is damaged, or returns "". None may be open. One that is missing is not damaged.
func Examine(ctx context.Context, reaper *process.Reaper, paths ...string) string {
	for _, path := range paths {
		_, err := reaper.RunAs(ctx, layout.Init, nil, Examiner, path)
		if exit, ok := errors.AsType[process.ExitError](err); ok && exit.ExitStatus() == damaged {
			cause, _, _ := strings.Cut(err.Error(), " goroutine ")
			return fmt.Sprintf("%s: %.200s", path, cause)
		}
	}
	return ""
}

// Main is the examiner.
func Main() {
	err := check(os.Args[1])
	switch {
	case err == nil, errors.Is(err, fs.ErrNotExist):
		os.Exit(0)
	case errors.Is(err, bbolterrors.ErrTimeout), errors.Is(err, syscall.ENOMEM), errors.Is(err, syscall.ENFILE):
		os.Exit(undecided)
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(damaged)
}

func check(path string) error {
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
