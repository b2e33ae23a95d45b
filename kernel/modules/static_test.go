package modules

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestStaticNodesAreReadAsDepmodWritesThem(t *testing.T) {
	x := &Index{dir: t.TempDir()}
	const text = "# Device nodes to trigger on-demand module loading.\n" +
		"loop loop-control c10:237\ntun net/tun c10:200\nodd odd x1:2\nshort\nrd ram0 b1:0\n"
	if err := os.WriteFile(filepath.Join(x.dir, "modules.devname"), []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	want := []staticNode{
		{"loop-control", unix.S_IFCHR, unix.Mkdev(10, 237)},
		{"net/tun", unix.S_IFCHR, unix.Mkdev(10, 200)},
		{"ram0", unix.S_IFBLK, unix.Mkdev(1, 0)},
	}
	if got, err := x.staticNodes(); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}
