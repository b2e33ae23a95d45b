package localcluster

import (
	"io"
	"os"
	"strings"

	"github.com/keelson-os/keelson/base/printable"
	"github.com/keelson-os/keelson/cli/localcluster/driver"
)

// A Console reads a machine's serial console.
type Console struct {
	path   string
	offset int64
}

// Console returns a reader that begins at the last power-on.
func (m *Machine) Console() *Console { return &Console{path: m.Hardware().File(driver.ConsoleFile)} }

// Lines returns the whole lines that have come since the last call, safe to print.
func (c *Console) Lines() (lines []string) {
	f, err := os.Open(c.path)
	if err != nil {
		return nil // never started
	}
	defer f.Close()
	if info, err := f.Stat(); err == nil && info.Size() < c.offset { // started afresh
		c.offset = 0
	}
	text, _ := io.ReadAll(io.NewSectionReader(f, c.offset, 1<<62))
	for line := range strings.Lines(string(text)) {
		if !strings.HasSuffix(line, "\n") {
			break
		}
		c.offset += int64(len(line))
		line = strings.TrimRight(driver.PlainText(line), " \n")
		if line != "" {
			lines = append(lines, printable.Line(line))
		}
	}
	return lines
}
