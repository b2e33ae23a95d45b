package printable_test

import (
	"testing"

	"github.com/keelson-os/keelson/base/printable"
)

func TestTerminalCommandsBecomeText(t *testing.T) {
	if got, want := printable.Line("né\t\x1b[2J\r\n\u202e'"), "né\t"+`\x1b[2J\r\n\u202e'`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
