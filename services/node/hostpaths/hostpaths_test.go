package hostpaths

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
)

// TestMain runs the tests again in namespaces of their own, where they may mount.
func TestMain(m *testing.M) {
	const inside = "inside"
	if os.Args[0] == inside {
		os.Exit(m.Run())
	}
	again := exec.Cmd{
		Path:   "/proc/self/exe",
		Args:   append([]string{inside}, os.Args[1:]...),
		Stdout: os.Stdout,
		Stderr: os.Stderr,
		SysProcAttr: &syscall.SysProcAttr{
			Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		},
	}
	if err := again.Run(); err != nil {
		panic(err)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newRoot returns a root with the mount points, and files that each hold their own path.
func newRoot(t *testing.T, files ...string) string {
	root := t.TempDir()
	check(t, unix.Mount("tmpfs", root, "tmpfs", 0, ""))
	t.Cleanup(func() { check(t, unix.Unmount(root, unix.MNT_DETACH)) })
	check(t, unix.Mount("", root, "", unix.MS_SHARED, ""))
	for _, p := range layout.HostPaths() {
		check(t, os.MkdirAll(root+p.Path, 0o755))
	}
	for _, name := range append(files, layout.CNIPlugins+"/bridge", layout.CNIPlugins+"/portmap") {
		check(t, atomicfile.WriteFile(root+name, []byte(name), 0o644))
	}
	return root
}

func expectContent(t *testing.T, root string, want map[string]string) {
	t.Helper()
	for name, content := range want {
		if got, err := os.ReadFile(root + name); string(got) != content {
			t.Errorf("%s holds %q, not %q: %v", name, got, content, err)
		}
	}
}

func TestWhatIsWrittenGoesToTheDataPartition(t *testing.T) {
	root := newRoot(t)
	check(t, mountAll(root))
	for _, p := range layout.HostPaths() {
		check(t, os.WriteFile(filepath.Join(root, p.Path, "note"), []byte(p.Path), 0o644))
		expectContent(t, root, map[string]string{p.Stored + "/note": p.Path})
	}
}

func TestPluginsThatTheFirstReleaseStoredLieOverTheImages(t *testing.T) {
	root := newRoot(t, "/var/opt/cni/bin/portmap", "/var/lib/cni-config/net.d/10-other.conf")
	check(t, mountAll(root))
	check(t, os.WriteFile(root+"/opt/cni/bin/new", []byte("new"), 0o755))
	expectContent(t, root, map[string]string{
		"/opt/cni/bin/bridge":          "/usr/libexec/cni/bridge",
		"/opt/cni/bin/portmap":         "/var/opt/cni/bin/portmap",
		"/var/opt/cni/bin/new":         "new",
		"/etc/cni/net.d/10-other.conf": "/var/lib/cni-config/net.d/10-other.conf",
	})
}

func TestTheNodesProgramsFindNothingInUsrLocal(t *testing.T) {
	for _, dir := range []string{"/usr/local/lib", "/usr/local/sbin"} {
		t.Run(dir, func(t *testing.T) { expectKeptEmpty(t, dir) })
	}
}

func expectKeptEmpty(t *testing.T, dir string) {
	stored := layout.HostPathData + dir
	planted := newRoot(t, stored+"/modprobe.d/planted.conf")
	linked := newRoot(t, layout.HostPathData+"/usr/local/elsewhere/modprobe.d/planted.conf")
	check(t, os.Symlink("elsewhere", linked+stored))
	for _, root := range []string{planted, linked} {
		check(t, mountAll(root))
		if found, err := os.ReadDir(root + dir); len(found) > 0 || err != nil {
			t.Errorf("it holds %v: %v", found, err)
		}
		if err := os.Mkdir(root+dir+"/udev", 0o755); !errors.Is(err, unix.EROFS) {
			t.Errorf("writing in it gave: %v", err)
		}
		if os.Rename(root+dir, root+"/usr/local/moved") == nil {
			t.Error("it could be moved out of the way")
		}
	}
}

func TestTheImagesOwnFilesAreNotCovered(t *testing.T) {
	root := newRoot(t, "/usr/local/bin/agent", layout.HostPathData+"/usr/local/bin/agent")
	check(t, os.Remove(root+"/etc/iscsi"))
	check(t, os.Symlink("../var/lib/iscsi", root+"/etc/iscsi"))
	check(t, mountAll(root))
	expectContent(t, root, map[string]string{"/usr/local/bin/agent": "/usr/local/bin/agent"})
}

func TestNothingIsMountedTwice(t *testing.T) {
	root := newRoot(t)
	count := func() int {
		all, err := mountinfo.GetMounts(mountinfo.PrefixFilter(root))
		check(t, err)
		return len(all)
	}
	check(t, mountAll(root))
	before := count()
	check(t, mountAll(root))
	check(t, os.Mkdir(root+"/mnt/disk", 0o755))
	check(t, unix.Mount("tmpfs", root+"/mnt/disk", "tmpfs", 0, ""))
	if added := count() - before; added != 1 {
		t.Errorf("a second start and a pod's mount have added %d mounts", added)
	}
}
