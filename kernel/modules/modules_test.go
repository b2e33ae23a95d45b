package modules_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/kernel/modules"
)

func TestAliasesLeadToFilesInLoadingOrder(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"modules.dep": "k/my-nic.ko.xz: k/phy.ko.xz k/core.ko.xz\n" +
			"k/phy.ko.xz: k/core.ko.xz\nk/core.ko.xz:\nk/crc.ko.xz:\n",
		"modules.alias":   "# comment\nalias pci:v1234d*sv* my_nic\nalias dmi:*pn[AB]* crc\nalias crypto-crc crc\n",
		"modules.softdep": "softdep my_nic pre: crypto-crc post: absent\n",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	index, err := modules.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	const nic = "k/crc.ko.xz k/core.ko.xz k/phy.ko.xz k/my-nic.ko.xz"
	for name, want := range map[string]string{
		"pci:v1234d0001sv9":    nic,
		"my-nic":               nic,
		"dmi:bd01/02/2020:pnA": "k/crc.ko.xz",
		"pci:v9999d0001sv9":    "",
	} {
		var files []string
		for _, module := range index.Match(name) {
			files = append(files, index.Files(module)...)
		}
		if got := strings.Join(files, " "); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}
