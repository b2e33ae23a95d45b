package imagetest

import (
	"slices"
	"testing"

	"github.com/keelson-os/keelson/image/uki"
)

// Edited returns an unsigned kernel image in which one section has been changed.
func Edited(t testing.TB, kernel []byte, section string, edit func([]byte) []byte) []byte {
	t.Helper()
	stub, sections, err := uki.Split(kernel)
	Must(t, err)
	at := slices.IndexFunc(sections, func(s uki.Section) bool { return s.Name == section })
	if at < 0 {
		t.Fatalf("the kernel image has no section %s", section)
	}
	sections[at].Data = edit(slices.Clone(sections[at].Data))
	edited, err := uki.Build(stub, sections...)
	Must(t, err)
	return edited
}

// Loader returns a boot loader of that version. Like Debian's, it has bytes after its last section.
func Loader(t testing.TB, version string) []byte {
	t.Helper()
	return append(Program(t), "#### LoaderInfo: systemd-boot "+version+" ####"...)
}
