package logs

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// A Pod reads the files that the kubelet has containerd write, and so needs neither.
type Pod struct {
	pattern string
	// read has how far each file has been read, by its identity, which lasts when it is rotated.
	read []position
}

type position struct {
	file   fs.FileInfo
	offset int64
}

var podName = regexp.MustCompile(`^([a-z0-9-]+)/([a-z0-9][a-z0-9.-]*)(/[a-z0-9-]+)?$`)

// OpenPod takes NAMESPACE/NAME, or that with /CONTAINER.
func OpenPod(dir, name string) (*Pod, error) {
	m := podName.FindStringSubmatch(name)
	if m == nil {
		return nil, errors.New(
			"name a pod as pod/NAMESPACE/NAME, or one of its containers as pod/NAMESPACE/NAME/CONTAINER",
		)
	} else if m[3] == "" {
		m[3] = "/*"
	}
	p := &Pod{pattern: dir + "/" + m[1] + "_" + m[2] + "_*" + m[3] + "/*.log*"}
	if len(p.files()) == 0 {
		return nil, fmt.Errorf(`this node has no log of %s; see "keelson inspect containers"`, name)
	}
	return p, nil
}

// files returns the oldest first. Those that have been compressed are left out.
func (p *Pod) files() []string {
	paths, _ := filepath.Glob(p.pattern) // the pattern is well formed
	changed := map[string]time.Time{}
	for _, path := range paths {
		if info, err := os.Stat(
			path,
		); err == nil && !strings.HasSuffix(path, ".gz") &&
			!strings.HasSuffix(path, ".tmp") {
			changed[path] = info.ModTime()
		}
	}
	paths = slices.DeleteFunc(paths, func(path string) bool { return changed[path].IsZero() })
	slices.SortStableFunc(paths, func(a, b string) int { return changed[a].Compare(changed[b]) })
	return paths
}

// Read passes on, in batches, the lines that it has not yet. Each begins with its container's name, unless one was named.
func (p *Pod) Read(take func([]Entry) error) error {
	var now []position
	for _, path := range p.files() {
		at, err := p.readFile(path, take)
		if err == nil {
			now = append(now, at)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	p.read = now
	return nil
}

func (p *Pod) readFile(path string, take func([]Entry) error) (at position, err error) {
	f, err := os.Open(path)
	if err != nil {
		return at, err
	}
	defer f.Close()
	if at.file, err = f.Stat(); err != nil {
		return at, err
	}
	if i := slices.IndexFunc(
		p.read,
		func(known position) bool { return os.SameFile(known.file, at.file) },
	); i >= 0 &&
		p.read[i].offset <= at.file.Size() {
		at.offset = p.read[i].offset
	}
	prefix := ""
	if strings.HasSuffix(p.pattern, "/*/*.log*") {
		prefix = filepath.Base(filepath.Dir(path)) + ": "
	}
	var batch []Entry
	for lines := bufio.NewReader(io.NewSectionReader(f, at.offset, at.file.Size()-at.offset)); err == nil; {
		line, end := lines.ReadString('\n')
		if end != nil { // an unfinished line is read again next time
			return at, take(batch)
		}
		at.offset += int64(len(line))
		// Each is a time, a stream, a tag and the text.
		if parts := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 4); len(parts) == 4 {
			when, _ := time.Parse(time.RFC3339Nano, parts[0])
			batch = append(
				batch,
				Entry{
					Time:    when,
					Level:   guessLevel(parts[3]),
					Message: prefix + strings.ToValidUTF8(parts[3], "\ufffd"),
				},
			)
		}
		if len(batch) == 100 {
			batch, err = nil, take(batch)
		}
	}
	return at, err
}
