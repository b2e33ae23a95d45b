package modules

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// indexWith returns an index whose modules' files are missing, so that each try to load one is an error that names it.
func indexWith(t *testing.T, line string) *Index {
	t.Helper()
	dir := t.TempDir()
	for name, text := range map[string]string{
		"modules.dep":     "kernel/vfio-pci.ko.xz:\nkernel/nouveau.ko.xz:\nkernel/ast.ko.xz:\n",
		"modules.alias":   "alias pci:v10DE* nouveau\nalias pci:v1A03* ast\n",
		"modules.softdep": "",
		"cmdline":         line + "\n",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	x, err := Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	if err := x.ReadCommandLine(filepath.Join(dir, "cmdline")); err != nil {
		t.Fatal(err)
	}
	return x
}

func TestAModuleGetsItsParametersFromTheCommandLine(t *testing.T) {
	x := indexWith(t, `quiet a=b.c vfio-pci.ids=10de:1-2 vfio_pci.disable_vga vfio_pci.dyndbg="file a.c +p" vfio.x=1 `+
		`-- vfio_pci.late=1`)
	const want = `ids=10de:1-2 disable_vga dyndbg="file a.c +p"`
	if got := x.commandLine.parametersOf("kernel/vfio-pci.ko.xz"); got != want {
		t.Errorf("it gets %s", got)
	}
	if got := x.commandLine.parametersOf("kernel/ast.ko.xz"); got != "" {
		t.Errorf("another gets %s", got)
	}
}

func TestABlacklistedModuleIsNotLoadedForItsDevice(t *testing.T) {
	x := indexWith(t, "modprobe.blacklist=other,nouveau module_blacklist=vfio_pci")
	isTried := map[string]bool{"pci:v10DEd1": false, "nouveau": true, "pci:v1A03d1": true, "vfio-pci": false}
	for name, tried := range isTried {
		if err := x.Load(name); (err != nil && strings.Contains(err.Error(), ".ko")) != tried {
			t.Errorf("%s: %v", name, err)
		}
	}
}
