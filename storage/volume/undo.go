package volume

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxUndo = 1 << 30
	// A file's name is the filesystem's, the time, and the suffix.
	undoTime, undoSuffix = "-20060102T150405Z", ".e2undo"
	// measureEvery is short against the time that a disk takes to write the free half that a limit leaves.
	measureEvery = 20 * time.Millisecond
)

// An Undo is the place for undo files. It keeps the newest of each filesystem.
type Undo struct {
	Dir string
	// Spare is the room there that others need. A file may take half of the rest, and at most 1 GiB.
	Spare int64
}

// limit returns how large a new file may grow.
func (u Undo) limit() (int64, error) {
	if err := os.MkdirAll(u.Dir, 0o700); err != nil {
		return 0, err
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(u.Dir, &disk); err != nil {
		return 0, fmt.Errorf("measure %s: %w", u.Dir, err)
	}
	free := int64(disk.Bavail) * disk.Bsize
	if free <= u.Spare {
		return 0, fmt.Errorf(`%s has only %d MiB free, which is too little for an undo file, so nothing was changed; `+
			`make room with "keelson backups delete"`, u.Dir, free>>20)
	}
	return min((free-u.Spare)/2, maxUndo), nil
}

// stopAt ends a repair whose undo file outgrows its limit. e2fsck would go on regardless if a write to that failed.
func stopAt(ctx context.Context, stop context.CancelCauseFunc, file string, limit int64) {
	ticker := time.NewTicker(measureEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if info, err := os.Stat(file); err == nil && info.Size() > limit {
			stop(fmt.Errorf("the repair was stopped part way, since %s reached its limit of %d MiB; "+
				"another repair goes on from there, and replaces that file", file, limit>>20))
			return
		}
	}
}

// dropEarlier removes a filesystem's other undo files, if the newest is there.
func (u Undo) dropEarlier(name, newest string) error {
	entries, err := os.ReadDir(u.Dir)
	if err != nil {
		return err
	}
	var earlier []string
	replaced := false
	for _, entry := range entries {
		path := filepath.Join(u.Dir, entry.Name())
		ending, named := strings.CutPrefix(entry.Name(), name)
		if _, err := time.Parse(undoTime, strings.TrimSuffix(ending, undoSuffix)); path == newest {
			replaced = true
		} else if named && err == nil {
			earlier = append(earlier, path)
		}
	}
	if !replaced {
		return nil
	}
	for _, path := range earlier {
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	return nil
}
