package logs

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// A child's output is one pipe. A line that begins "\x1eNAME LEVEL " belongs to
// that log; any other, such as a panic's, belongs to the child's own.
var tag = regexp.MustCompile(`^\x1e([a-z-]{0,32}) (-?\d{1,2}) `)

// A Writer is a child's end of that pipe.
type Writer struct {
	mu  sync.Mutex
	out io.Writer
}

// NewWriter returns a Writer on the child's standard error.
func NewWriter(out io.Writer) *Writer { return &Writer{out: out} }

// Append sends message to the named log, or to the child's own if name is empty.
func (w *Writer) Append(name string, level slog.Level, message string) {
	var lines bytes.Buffer
	for line := range strings.SplitSeq(strings.TrimRight(message, "\n"), "\n") {
		fmt.Fprintf(&lines, "\x1e%s %d %s\n", name, level, line)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	_, _ = lines.WriteTo(w.out) // there is nowhere left to report a failure
}

// Logger returns a logger that calls Append.
func (w *Writer) Logger(name string) *slog.Logger {
	return slog.New(handler{emit: func(level slog.Level, text string) { w.Append(name, level, text) }})
}

// Ingest stores the output of the child called name, until it ends.
func (s *Store) Ingest(name string, output io.Reader) {
	reader := bufio.NewReaderSize(output, 2*maxLine)
	for {
		raw, more, err := reader.ReadLine()
		if err != nil {
			return
		}
		line := withoutRefusedValues(string(raw))
		for more && err == nil {
			_, more, err = reader.ReadLine()
		}
		if m := tag.FindStringSubmatch(line); m != nil {
			level, _ := strconv.Atoi(m[2])
			s.Append(cmp.Or(m[1], name), slog.Level(level), line[len(m[0]):])
		} else {
			s.Append(name, guessLevel(line), line)
		}
	}
}

var (
	errorLine   = regexp.MustCompile(`^(panic: |fatal error: |\[?(error|fatal|panic)\b|level=(error|fatal|panic)\b)`)
	warningLine = regexp.MustCompile(`^(warn\b|level=warning\b)`)
)

// guessLevel reads the level from the start of a line by Go, etcd or containerd.
func guessLevel(line string) slog.Level {
	switch {
	case errorLine.MatchString(line):
		return slog.LevelError
	case warningLine.MatchString(line):
		return slog.LevelWarn
	default:
		return slog.LevelInfo
	}
}
