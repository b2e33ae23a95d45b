package driver

import (
	"errors"
	"io/fs"
	"os"
	"regexp"
)

// cursorMoves are what firmware draws its screen with.
var cursorMoves = regexp.MustCompile(`\x1b\[[0-9;=?]*[A-Za-z]|\r`)

// PlainText returns a line of a console without what moves the cursor.
func PlainText(line string) string { return cursorMoves.ReplaceAllString(line, "") }

// ClearLastRun prepares the directory of a machine that is off for its next run. The last console is kept as ".old".
func (m Machine) ClearLastRun() error {
	console := m.File(ConsoleFile)
	if err := os.Rename(console, console+".old"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// A power cut leaves the socket behind, where it would keep the next one from being made.
	return os.RemoveAll(m.File(NetSocket))
}
