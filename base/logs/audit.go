package logs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// Audit is the log of who did what. More is kept of it than of others, and across all boots.
const Audit = "audit"

const (
	maxAuditMemory = 2 << 20
	maxAuditFile   = 4 << 20
	auditFiles     = 16
)

func (a Archive) auditFiles() (files []string) {
	for i := range auditFiles {
		files = append(files, filepath.Join(string(a), "v1", fmt.Sprintf("audit.%d.log", i)))
	}
	return files
}

// endTornAudit keeps a line that a power cut has torn from taking the next one with it.
func (a Archive) endTornAudit() {
	if f, err := os.OpenFile(a.auditFiles()[0], os.O_WRONLY|os.O_APPEND, 0); err == nil {
		_, _ = f.WriteString("\n") // if the disk fails, the next write says so
		f.Close()
	}
}

// EarlierAudit sends the saved entries that came before those in memory, oldest first.
func (a Archive) EarlierAudit(inMemory []Entry, send func([]Entry) error) error {
	// The entry is looked for, and not its time, since the clock may have been stepped.
	isFirstInMemory := func(e Entry) bool {
		return len(inMemory) > 0 && e.Time.Equal(inMemory[0].Time) && e.Message == inMemory[0].Message
	}
	for _, path := range slices.Backward(a.auditFiles()) {
		data, err := os.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		entries := parse(data)
		if i := slices.IndexFunc(entries, isFirstInMemory); i >= 0 {
			return send(entries[:i])
		}
		if err := send(entries); err != nil {
			return err
		}
	}
	return nil
}
