package builder

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/image/debian"
	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/services/node/extras"
)

func TestOnlyNICFirmwareIsTakenAndMicrocodeIsJoined(t *testing.T) {
	b := &Builder{debian: &debian.Tree{Dir: t.TempDir(), Owners: map[string]string{}}, used: map[string]bool{}}
	const files = "bnx2x/a.fw nvidia/b.bin intel-ucode/06-01 intel-ucode/06-02 amd-ucode/c.bin amd-ucode/README"
	for name := range strings.FieldsSeq(files) {
		b.debian.Owners[firmwareDir+name] = "package"
		path := b.inDebian(firmwareDir + name)
		imagetest.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		imagetest.Must(t, os.WriteFile(path, []byte(filepath.Base(name)+" "), 0o644))
	}
	tree := b.newTree()
	b.addFirmware(tree)
	b.addMicrocode(tree)
	var got []string
	for _, name := range tree.paths() {
		if n := tree.nodes[name]; n.mode.IsRegular() {
			got = append(got, name+": "+string(n.data))
		}
	}
	want := []string{
		"kernel/x86/microcode/AuthenticAMD.bin: c.bin ",
		"kernel/x86/microcode/GenuineIntel.bin: 06-01 06-02 ",
		firmwareDir + "bnx2x/a.fw: a.fw ",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestExtrasThatCouldNotWorkAreRefused(t *testing.T) {
	for want, e := range map[string]Extras{
		"none of the packages has /usr/sbin/x": {Programs: []string{"/usr/sbin/x"}},
		"already has /etc/passwd":              {Links: map[string]string{"/etc/passwd": "x"}},
		"/var is a link, a file or a mount":    {Links: map[string]string{"/var/lib/x": "x"}},
		"is not an absolute path":              {Links: map[string]string{"/etc/../../x": "x"}},
		"no such file":                         {Files: map[string]string{"/etc/x": filepath.Join(t.TempDir(), "x")}},
		"is not a service's name":              {Services: []extras.Program{{Name: "../x"}}},
		"does not begin with a program": {
			Services: []extras.Program{{Name: "x", Command: []string{"/etc/passwd"}}},
		},
	} {
		b := &Builder{debian: &debian.Tree{}, Extras: e}
		tree := b.newTree()
		tree.file("etc/passwd", nil)
		if err := b.addExtras(tree); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got: %v", want, err)
		}
	}
}
