package logs

import (
	"bufio"
	"cmp"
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

// A Pod reads a pod's log from the files that containerd writes, so it works while containerd and the kubelet
// are down.
type Pod struct {
	pattern       string
	allContainers bool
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
	parts := podName.FindStringSubmatch(name)
	if parts == nil {
		return nil, errors.New("name a pod as pod/NAMESPACE/NAME, " +
			"or one of its containers as pod/NAMESPACE/NAME/CONTAINER")
	}
	namespace, pod, container := parts[1], parts[2], parts[3]
	p := &Pod{
		pattern:       dir + "/" + namespace + "_" + pod + "_*" + cmp.Or(container, "/*") + "/*.log*",
		allContainers: container == "",
	}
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
		if strings.HasSuffix(path, ".gz") || strings.HasSuffix(path, ".tmp") {
			continue
		}
		if info, err := os.Stat(path); err == nil {
			changed[path] = info.ModTime()
		}
	}
	paths = slices.DeleteFunc(paths, func(path string) bool { return changed[path].IsZero() })
	slices.SortStableFunc(paths, func(a, b string) int { return changed[a].Compare(changed[b]) })
	return paths
}

// Read passes on, in batches, the lines that are new since the last call. Each begins with its container's name,
// unless only one container is read.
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

// readFile returns how far the file has been read.
func (p *Pod) readFile(path string, take func([]Entry) error) (position, error) {
	const batchSize = 100
	f, err := os.Open(path)
	if err != nil {
		return position{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return position{}, err
	}
	at := position{file: info, offset: p.offsetIn(info)}
	prefix := ""
	if p.allContainers {
		prefix = filepath.Base(filepath.Dir(path)) + ": "
	}
	lines := bufio.NewReader(io.NewSectionReader(f, at.offset, info.Size()-at.offset))
	var batch []Entry
	for {
		line, err := lines.ReadString('\n')
		if err != nil { // an unfinished line is read again next time
			return at, take(batch)
		}
		at.offset += int64(len(line))
		if entry, ok := parsePodLine(line, prefix); ok {
			batch = append(batch, entry)
		}
		if len(batch) == batchSize {
			if err := take(batch); err != nil {
				return at, err
			}
			batch = nil
		}
	}
}

// offsetIn returns where the last Read stopped in a file, or 0 if the file is new or has been truncated.
func (p *Pod) offsetIn(file fs.FileInfo) int64 {
	for _, known := range p.read {
		if os.SameFile(known.file, file) && known.offset <= file.Size() {
			return known.offset
		}
	}
	return 0
}

// parsePodLine reads CRI's format: a time, a stream, a tag and the text.
func parsePodLine(line, prefix string) (Entry, bool) {
	parts := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 4)
	if len(parts) != 4 {
		return Entry{}, false
	}
	when, _ := time.Parse(time.RFC3339Nano, parts[0]) // the text is of use even with no time
	text := parts[3]
	return Entry{Time: when, Level: guessLevel(text), Message: prefix + strings.ToValidUTF8(text, "\ufffd")}, true
}
