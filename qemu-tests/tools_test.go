//go:build qemu

package qemutests

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// stock runs one of the host's programs, which must succeed.
func stock(t *testing.T, input, name string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), os.Stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %v: %v: %s", name, args, err, out)
	}
	return string(out)
}
