package inspect

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

func tree(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	return dir
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOnlyAPlainFileThatAnyUserCouldReadIsOpened(t *testing.T) {
	t.Setenv("TMPDIR", "/tmp") // every directory above the files must be open to all
	dir := tree(t, map[string]string{"public": "", "secret": "", "closed/inside": ""})
	modes := map[string]fs.FileMode{"..": 0o755, ".": 0o755, "public": 0o644, "secret": 0o640, "closed": 0o750}
	for name, mode := range modes {
		must(t, os.Chmod(filepath.Join(dir, name), mode))
	}
	must(t, os.Symlink("closed/inside", filepath.Join(dir, "link")))
	must(t, unix.Mkfifo(filepath.Join(dir, "pipe"), 0o644))

	f, err := Open(filepath.Join(dir, "public"))
	must(t, err)
	f.Close()
	for _, name := range []string{"secret", "closed/inside", "link", "pipe", "."} {
		if _, err := Open(filepath.Join(dir, name)); !errors.Is(err, ErrPrivate) {
			t.Errorf("%s gives %v", name, err)
		}
	}
}

func TestAListingIsSortedAndCanAlwaysBeSent(t *testing.T) {
	dir := tree(t, map[string]string{"b\xff": "", "c": "12345"})
	must(t, os.Symlink("c", filepath.Join(dir, "a")))
	for path, want := range map[string]string{dir: "a>c b\ufffd> c> ", filepath.Join(dir, "c"): "c> "} {
		rows, err := Files(path)
		must(t, err)
		got := ""
		for _, row := range rows {
			got += row.GetName() + ">" + row.GetTarget() + " "
		}
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestDisksPartitionsAndMappingsAreToldApart(t *testing.T) {
	rows, err := disksIn(tree(t, map[string]string{
		"dm-0/size":      "8",
		"dm-0/dm/name":   "keelson-state\n",
		"loop0/size":     "0",
		"vda/size":       "16",
		"vda4/size":      "8",
		"vda4/partition": "4",
		"vda4/uevent":    "PARTN=4\nPARTNAME=keelson-data\nPARTUUID=1\n",
	}))
	must(t, err)
	var got []string
	for _, row := range rows {
		got = append(got, row.GetName()+" "+row.GetKind()+" "+row.GetLabel())
	}
	want := []string{"dm-0 mapping keelson-state", "vda disk ", "vda4 partition keelson-data"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestASocketNamesItsProcessAndMissingTablesAreNoError(t *testing.T) {
	dir := tree(t, map[string]string{
		"7/comm":  "etcd\n",
		"net/tcp": "header\n0: 0100007F:094B 00000000:0000 0A 00000000:00000000 00:00000000 00000000 0 0 42 1\n",
	})
	must(t, os.Mkdir(filepath.Join(dir, "7/fd"), 0o755))
	must(t, os.Symlink("socket:[42]", filepath.Join(dir, "7/fd/3")))
	proc, err := procfs.NewFS(dir)
	must(t, err)
	rows, err := socketsIn(proc)
	if err != nil || len(rows) != 1 {
		t.Fatalf("got %v: %v", rows, err)
	}
	if s := rows[0]; s.GetLocal() != "127.0.0.1:2379" || s.GetState() != "listening" || s.GetProcess() != "etcd/7" {
		t.Errorf("got %v", s)
	}
}
