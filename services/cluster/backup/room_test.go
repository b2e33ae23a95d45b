package backup

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
)

const smallDiskName = "small-disk"

// holdSmallDisk is a process with a mount namespace of its own. It ends with its standard input.
func holdSmallDisk(dir string) {
	fmt.Println(syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=200m") == nil)
	_, _ = io.Copy(io.Discard, os.Stdin) // an error ends it too
	os.Exit(0)
}

// smallDisk returns the root of a filesystem that is smaller than the spare room.
func smallDisk(t *testing.T) string {
	dir := t.TempDir()
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe")
	cmd.Args = []string{smallDiskName, dir}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	input, output := must(cmd.StdinPipe())(t), must(cmd.StdoutPipe())(t)
	etcdtest.Check(t, cmd.Start())
	t.Cleanup(func() { input.Close() })
	var mounted bool
	if must(fmt.Fscanln(output, &mounted))(t); !mounted {
		t.Fatal("the small disk was not mounted")
	}
	return fmt.Sprintf("/proc/%d/root%s", cmd.Process.Pid, dir)
}

func TestASmallDiskForEtcdCostsNoBackup(t *testing.T) {
	c, dir := newController(t), filepath.Join(smallDisk(t), "etcd")
	c.put(t, "key", "value")
	etcdtest.Check(t, os.MkdirAll(filepath.Join(dir, "member"), 0o700))
	c.dir = dir
	if _, err := c.schedule(t); err != nil {
		t.Errorf("a scheduled backup: %v", err)
	}
	etcdtest.Check(t, os.RemoveAll(c.archiver.Dir))

	c.member.Stop()
	etcdtest.Check(t, os.CopyFS(filepath.Join(dir, "member/snap"), os.DirFS(c.member.Dir()+"/member/snap")))
	if err := c.archiver.CheckRoom(dir); err != nil {
		t.Errorf("the check for room: %v", err)
	}
	etcdtest.Check(t, c.archiver.Keep(t.Context(), dir, c.origin, "unseated"))
	expectValue(t, c.kept(t, "unseated")["unseated"].restored(t), "key", "value")
}
