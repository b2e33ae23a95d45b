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
	// An undo file is named after its filesystem, with the time and the suffix added.
	undoTime   = "-20060102T150405Z"
	undoSuffix = ".e2undo"
	// measureEvery is so short that a file cannot fill the other half of the free space between two looks.
	measureEvery = 20 * time.Millisecond
)

// An Undo is the place for the undo files of repairs. It keeps the newest of each filesystem.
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

// stopAtLimit ends a repair whose undo file outgrows its limit. e2fsck itself would go on if it could not write to it.
func stopAtLimit(ctx context.Context, stop context.CancelCauseFunc, file string, limit int64) {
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
	hasNewest := false
	for _, entry := range entries {
		path := filepath.Join(u.Dir, entry.Name())
		if path == newest {
			hasNewest = true
		} else if isUndoFileOf(name, entry.Name()) {
			earlier = append(earlier, path)
		}
	}
	if !hasNewest {
		return nil
	}
	for _, path := range earlier {
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	return nil
}

// isUndoFileOf parses the time too, since one filesystem's name may begin with another's.
func isUndoFileOf(name, file string) bool {
	ending, ok := strings.CutPrefix(file, name)
	if !ok {
		return false
	}
	_, err := time.Parse(undoTime, strings.TrimSuffix(ending, undoSuffix))
	return err == nil
}
