package provision

import (
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cli/state"
)

func TestMediaSaysWhatAMachineFromTheFactoryNeeds(t *testing.T) {
	home := state.Home(t.TempDir())
	for _, c := range []struct {
		path        string
		options     InstallerOptions
		want, never string
	}{
		{"a.img", InstallerOptions{}, "add KEELSON.CER", "setup mode"},
		{"a.iso", InstallerOptions{}, "make it with --wipe", "overwrites"},
		{"a.efi", InstallerOptions{}, "add " + home.ImageCertificateFile(), "KEELSON.CER"},
		{"a.img", InstallerOptions{Enrol: true}, "setup mode", "KEELSON.CER"},
		{"a.img", InstallerOptions{Wipe: true}, "overwrites", "--wipe"},
		{"a.img", InstallerOptions{}, "a blank disk", "two disks"},
		{"a.img", InstallerOptions{Mirror: true}, "needs two disks", "a blank disk"},
		{"a.img", InstallerOptions{SecondDisk: []string{"serial=B"}, Wipe: true}, "both disks", "machine's disk"},
		{"a.iso", InstallerOptions{Format: FormatSeed}, "", "disk"},
	} {
		got := strings.Join(c.options.Preconditions(c.path, home), "\n")
		if !strings.Contains(got, c.want) || strings.Contains(got, c.never) {
			t.Errorf("%s with %+v:\n%s", c.path, c.options, got)
		}
	}
}
