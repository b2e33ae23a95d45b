// Package bolt tells whether a bbolt database, such as etcd's and containerd's, is damaged.
//
// bbolt maps the file and trusts what it finds there, so reading a damaged one can crash the process. The reading is
// therefore done by a process of its own, an examiner: the init binary, started under the name [Examiner].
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

// Examiner is the name of the process whose main function is [Main].
const Examiner = "examine-bolt"

// crashStatus is the exit status of a Go program after a panic or a memory fault.
const crashStatus = 2

// examination takes the path of a database, and replies with its damage.
var examination = process.Task[string, string]{Name: Examiner}

// Examine says how the first damaged one of some databases is damaged, or returns "". None may be open.
// One that is missing, or that could not be examined, is not damaged.
func Examine(ctx context.Context, reaper *process.Reaper, paths ...string) string {
	return examine(ctx, reaper, layout.Init, paths)
}

func examine(ctx context.Context, reaper *process.Reaper, program string, paths []string) string {
	for _, path := range paths {
		damage, err := examination.Run(ctx, reaper, program, path)
		if err != nil {
			damage = Crash(err)
		}
		if damage != "" {
			return path + ": " + damage
		}
	}
	return ""
}

// Main is the main function of the examiner.
func Main() {
	examination.Main(func(path string, answer func(string, error)) {
		err := Check(path)
		if errors.Is(err, fs.ErrNotExist) {
			answer("", nil)
		}
		answer(Judge(err))
	})
}

// Judge sorts an error from reading a file. It returns either the damage that the error shows, or the error itself if
// the machine was only short of something, which says nothing about the file.
func Judge(err error) (damage string, undecided error) {
	shortages := []error{
		bbolterrors.ErrTimeout, syscall.ENOMEM, syscall.ENFILE, syscall.EMFILE,
		syscall.ENOSPC, syscall.EROFS, fs.ErrPermission,
	}
	if err == nil || slices.ContainsFunc(shortages, func(shortage error) bool { return errors.Is(err, shortage) }) {
		return "", err
	}
	return brief(err.Error()), nil
}

// Crash returns the damage that the failure of an examiner's process shows, or "" unless the process has crashed.
func Crash(failure error) string {
	exit, ok := errors.AsType[process.ExitError](failure)
	if !ok || exit.ExitStatus() != crashStatus {
		return ""
	}
	withoutTrace, _, _ := strings.Cut(failure.Error(), " goroutine ")
	return brief(withoutTrace)
}

// brief makes a text fit into a status.
func brief(text string) string { return fmt.Sprintf("%.200s", strings.Join(strings.Fields(text), " ")) }

// Check follows every page of a database. Only an examiner may call it.
func Check(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if info.Size() == 0 { // bbolt makes a new database of an empty file
		return nil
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
