package logs

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/retry"
)

const (
	maxFile = 1 << 20
	// saveEvery is the most that a power cut can take from a log.
	saveEvery = 5 * time.Second
)

// An Archive is the directory that logs are saved in.
type Archive string

func (a Archive) current() string  { return filepath.Join(string(a), "v1", "current") }
func (a Archive) previous() string { return filepath.Join(string(a), "v1", "previous") }

// Save is the service "logs". It copies the store to the archive, once disk is there.
func Save(store *Store, archive Archive, bootID string, disk graph.Key, out *graph.Value[Archive]) graph.Service {
	s := saver{store: store, archive: archive, saved: map[string]int{}}
	return graph.Service{
		Name:        "logs",
		Description: "Saves all logs to the data partition, for the next boot to read",
		Needs:       graph.Keys(disk),
		Provides:    graph.Keys(out),
		Last:        true,
		Run: func(ctx context.Context) error {
			if err := archive.begin(bootID); err != nil {
				return err
			}
			out.Provide(ctx, archive)
			return s.run(ctx)
		},
	}
}

type saver struct {
	store   *Store
	archive Archive
	// saved has the position up to which each log is in the archive. It lasts when the service restarts.
	saved map[string]int
}

// run saves saveEvery after the first new entry, so that one write takes many. It saves once more when ctx ends.
func (s saver) run(ctx context.Context) error {
	for {
		changed := s.store.Changed()
		last := ctx.Err() != nil
		if err := s.saveNew(); err != nil || last {
			return err
		}
		select {
		case <-changed:
			retry.Sleep(ctx, saveEvery)
		case <-ctx.Done():
		}
	}
}

func (s saver) saveNew() error {
	for _, name := range s.store.Names() {
		entries, next := s.store.Read(name, s.saved[name])
		if err := s.archive.append(name, entries); err != nil {
			return err
		}
		s.saved[name] = next
	}
	return nil
}

// begin makes the last boot's logs the previous ones, once per boot.
func (a Archive) begin(bootID string) error {
	marker := filepath.Join(a.current(), "boot-id")
	writer, err := os.ReadFile(marker)
	if err == nil && string(writer) != bootID {
		if err := os.RemoveAll(a.previous()); err != nil {
			return err
		}
		if err := os.Rename(a.current(), a.previous()); err != nil {
			return err
		}
	}
	a.endTornAudit()
	return atomicfile.WriteFile(marker, []byte(bootID), 0o600)
}

func (a Archive) append(name string, entries []Entry) error {
	var lines []byte
	for _, e := range entries {
		line, err := json.Marshal(e)
		if err != nil {
			return err
		}
		if len(lines)+len(line) >= maxFile {
			if err := a.write(name, lines); err != nil {
				return err
			}
			lines = nil
		}
		lines = append(append(lines, line...), '\n')
	}
	return a.write(name, lines)
}

// files returns the files of a log, the newest first, and the size that each may reach.
func (a Archive) files(name string) ([]string, int64) {
	if name == Audit {
		return a.auditFiles(), maxAuditFile
	}
	path := filepath.Join(a.current(), name+".log")
	return []string{path, path + ".old"}, maxFile
}

func (a Archive) write(name string, lines []byte) error {
	if len(lines) == 0 {
		return nil
	}
	files, limit := a.files(name)
	if info, err := os.Stat(files[0]); err == nil && info.Size()+int64(len(lines)) > limit {
		for i := len(files) - 1; i > 0; i-- {
			if err := os.Rename(files[i-1], files[i]); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	f, err := os.OpenFile(files[0], os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	return atomicfile.WriteAndClose(f, lines)
}

// ErrNoPreviousBoot is returned on a node's first boot.
var ErrNoPreviousBoot = errors.New("no logs are kept from an earlier boot")

// Previous returns the named log of the boot before this one.
func (a Archive) Previous(name string) ([]Entry, error) {
	root, err := os.OpenRoot(a.previous())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNoPreviousBoot
	}
	if err != nil {
		return nil, err
	}
	defer root.Close()
	var entries []Entry
	for _, file := range []string{name + ".log.old", name + ".log"} {
		data, err := root.ReadFile(file)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		entries = append(entries, parse(data)...)
	}
	return entries, nil
}

// parse skips the lines that a power cut has torn.
func parse(data []byte) (entries []Entry) {
	for line := range bytes.Lines(data) {
		var e Entry
		if json.Unmarshal(line, &e) == nil {
			entries = append(entries, e)
		}
	}
	return entries
}
