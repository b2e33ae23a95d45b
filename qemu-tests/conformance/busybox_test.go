//go:build qemu

package conformance

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// This is the release in upstream's image, as its makers published it. Debian's own build will not do:
// a patch has its shell drop variables with names such as "data-1", which four specs look for.
const (
	busyboxSource = "busybox_1.37.0.orig.tar.bz2"
	busyboxSHA256 = "3311dff32e746499f4df0d5df04d7eb396382d7e108bb9250e7b519b837043a4"
)

// busyboxSettings change its default configuration. Its tc does not compile with the headers of Linux 6.8 or later.
var busyboxSettings = strings.NewReplacer("# CONFIG_STATIC is not set", "CONFIG_STATIC=y",
	"CONFIG_TC=y", "# CONFIG_TC is not set")

// buildBusybox returns the path of a static busybox, which it compiles the first time.
func buildBusybox(t *testing.T) string {
	built := program(fmt.Sprintf("busybox-%.8s", busyboxSHA256))
	if _, err := os.Stat(built); err == nil {
		return built
	}
	t.Log("compiling busybox")
	//nolint:usetesting // the result is renamed within this directory
	dir, err := os.MkdirTemp(filepath.Dir(built), "source")
	check(t, err)
	defer os.RemoveAll(dir)
	runIn(t, dir, "tar", "--extract", "--strip-components=1", "--file", fetchBusybox(t))
	runIn(t, dir, "make", "defconfig")
	config := filepath.Join(dir, ".config")
	defaults, err := os.ReadFile(config)
	check(t, err)
	check(t, os.WriteFile(config, []byte(busyboxSettings.Replace(string(defaults))), 0o644))
	runIn(t, dir, "make", fmt.Sprintf("--jobs=%d", runtime.NumCPU()), "busybox")
	check(t, os.Rename(filepath.Join(dir, "busybox"), built))
	return built
}

// fetchBusybox returns the path of the source, which it has apt fetch from the host's mirror of Debian.
func fetchBusybox(t *testing.T) string {
	file := rig.Out("cache/" + busyboxSource)
	if data, err := os.ReadFile(file); err == nil && fmt.Sprintf("%x", sha256.Sum256(data)) == busyboxSHA256 {
		return file
	}
	listed, err := exec.CommandContext(t.Context(),
		"apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian", "Identifier: Packages").Output()
	mirrors := strings.Fields(string(listed))
	if err != nil || len(mirrors) == 0 {
		t.Fatalf("apt names no mirror of Debian (%v); put Debian's %s at %s", err, busyboxSource, file)
	}
	url := mirrors[0] + "pool/main/b/busybox/" + busyboxSource
	runIn(t, "", "/usr/lib/apt/apt-helper", "download-file", url, file, "SHA256:"+busyboxSHA256)
	return file
}

func runIn(t *testing.T, dir, name string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "MAKEFLAGS=") // the settings of "make conformance" are not for busybox
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
}
