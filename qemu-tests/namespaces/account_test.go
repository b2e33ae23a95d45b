package namespaces

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// debianSubordinates is how many IDs Debian's adduser gives to a user.
const debianSubordinates = 65536

// accountMounts makes the user's view of the host, in a mount namespace that lasts until its input ends.
// It runs in the account's directory. The arguments are directories to hide.
//
// /home/tools is all of the user's PATH. Its programs are copies, since in a user namespace the setuid bit counts
// only on a file of that namespace's root. No device can be made there, but then tun has to have its usual mode.
const accountMounts = `
for file in passwd group subuid subgid; do mount --bind etc/$file /etc/$file; done
mount -t tmpfs -o mode=755 tools home/tools
for name in newuidmap newgidmap; do
	program=$(command -v $name) || { echo "there is no $name; Debian has it in uidmap" >&2; exit 1; }
	install -m 4755 "$program" home/tools
done
if [ "$(stat -c %a /dev/net/tun)" != 666 ]; then
	mknod -m 666 home/tools/tun c 10 200
	mount --bind home/tools/tun /dev/net/tun
fi
for dir; do
	[ ! -d "$dir" ] || mount -t tmpfs -o mode=0 hidden "$dir"
done
mount --no-canonicalize --rbind home /home
mount --no-canonicalize --bind tmp /tmp
echo mounted
exec cat
`

// An account is a user who is not root, as Debian's adduser makes one. She exists only in a mount namespace
// of her own, so the host does not change. She has no checkout, and no program but those of uidmap.
type account struct {
	// dir has her /home and /tmp, and the files that she sees in /etc.
	dir string
	// id is that of her user and of her group. Her subordinate IDs follow it.
	id int
	// holder is a process in her mount namespace.
	holder int
}

func newAccount(t *testing.T) account {
	t.Helper()
	a := account{dir: t.TempDir(), id: spareHostIDs(t, 1+debianSubordinates)}
	modes := map[string]fs.FileMode{
		"etc": 0o755, "home": 0o755, "home/tools": 0o755, "home/ada": 0o700, "tmp": fs.ModeSticky | 0o777,
	}
	for name, mode := range modes {
		if err := os.MkdirAll(filepath.Join(a.dir, name), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.Chmod(filepath.Join(a.dir, name), mode); err != nil {
			t.Fatal(err)
		}
	}
	a.own(t)
	a.configure(t, "passwd", fmt.Sprintf("root:x:0:0::/root:/bin/sh\nada:x:%d:%[1]d::/home/ada:/bin/sh\n", a.id))
	a.configure(t, "group", fmt.Sprintf("root:x:0:\nada:x:%d:\n", a.id))
	a.configure(t, "subuid", a.subordinates(debianSubordinates))
	a.configure(t, "subgid", a.subordinates(debianSubordinates))
	a.holder = a.holdMounts(t)
	return a
}

// spareHostIDs returns the first of so many IDs in a row that exist where the test runs, and are not root's.
// Where there is room they are random, so that no other process has one.
func spareHostIDs(t *testing.T, count int) int {
	t.Helper()
	// This stretch is past those of useradd, of systemd, and of the nodes that root starts.
	const from, to = 0x7200_0000, 0x7f00_0000
	mapped := string(rig.Must[[]byte](t)(os.ReadFile("/proc/self/uid_map")))
	for line := range strings.Lines(mapped) {
		var first, outside, size int
		if _, err := fmt.Sscan(line, &first, &outside, &size); err != nil {
			t.Fatal(err)
		}
		highest := min(first+size, to) - count
		lowest := max(first, 1, min(highest, from))
		if lowest <= highest {
			return lowest + rand.N(highest-lowest+1)
		}
	}
	t.Fatalf("the user and her subordinate IDs take %d in a row besides root's, and this user namespace has:\n%s"+
		"Run this test as the host's root, or give yourself more IDs in /etc/subuid and /etc/subgid.", count, mapped)
	return 0
}

func (a account) holdMounts(t *testing.T) (pid int) {
	t.Helper()
	built := rig.Must[string](t)(filepath.EvalSymlinks(rig.Out("")))
	// It outlasts the test's context, since the clean-up of a cluster needs it.
	cmd := exec.CommandContext(context.WithoutCancel(t.Context()),
		"unshare", "--mount", "--propagation=private", "sh", "-ec", accountMounts, "sh", built, rig.Out(".."))
	cmd.Dir, cmd.Stderr = a.dir, t.Output()
	input := rig.Must[io.WriteCloser](t)(cmd.StdinPipe())
	output := rig.Must[io.ReadCloser](t)(cmd.StdoutPipe())
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		input.Close()
		if err := cmd.Wait(); err != nil {
			t.Errorf("the user's mount namespace: %v", err)
		}
	})
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		t.Fatalf("the user's mounts were not made: %v", err)
	}
	return cmd.Process.Pid
}

// home returns where the host finds her home directory.
func (a account) home() string { return filepath.Join(a.dir, "home", "ada") }

// subordinates returns her line of /etc/subuid or /etc/subgid.
func (a account) subordinates(count int) string { return fmt.Sprintf("ada:%d:%d\n", a.id+1, count) }

// configure sets what she sees in a file of /etc.
func (a account) configure(t *testing.T, name, content string) {
	t.Helper()
	path := filepath.Join(a.dir, "etc", name)
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
	if err := os.Chmod(path, 0o644); err != nil { // whatever the umask
		t.Fatal(err)
	}
}

// own gives her all that is in her home directory.
func (a account) own(t *testing.T) {
	t.Helper()
	err := filepath.WalkDir(a.home(), func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Lchown(path, a.id, a.id)
	})
	if err != nil {
		t.Fatal(err)
	}
}

// administer runs a script as root, in her mount namespace.
func (a account) administer(t *testing.T, script string) {
	t.Helper()
	target := fmt.Sprint("--target=", a.holder)
	cmd := exec.CommandContext(t.Context(), "nsenter", "--mount", target, "sh", "-ec", script)
	if said, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, said)
	}
}

// program returns one that she runs from her home directory, with none of the test's environment.
func (a account) program(t *testing.T, path string) clitest.CLI {
	t.Helper()
	script := fmt.Sprintf(`#!/bin/sh
exec nsenter --mount --target=%d setpriv --reuid=%d --regid=%[2]d --clear-groups \
	env -i --chdir=/home/ada HOME=/home/ada PATH=/home/tools KEELSON_ISOLATED=1 '%s' "$@"
`, a.holder, a.id, path)
	wrapper := rig.File(t, "as-ada", script)
	if err := os.Chmod(wrapper, 0o755); err != nil {
		t.Fatal(err)
	}
	return clitest.CLI{Program: wrapper, Patience: 3 * time.Minute}
}

// keelson returns the CLI of a release in her home directory. Whatever cluster she makes is deleted when the test ends.
func (a account) keelson(t *testing.T, path string) rig.Cluster {
	t.Helper()
	cli := a.program(t, path)
	t.Cleanup(func() {
		ctx := context.WithoutCancel(t.Context())
		if t.Failed() {
			for _, command := range []string{"vm console " + rig.Node, "vm console " + rig.Worker, "status"} {
				out, err := cli.Try(ctx, strings.Fields(command)...)
				t.Logf("keelson %s: %v\n%s", command, err, out)
			}
		}
		if len(a.processes(t)) == 0 {
			return
		}
		if _, err := cli.Try(ctx, "down", "--delete", "--yes"); err != nil {
			t.Error(err)
		}
	})
	return rig.Cluster{CLI: cli, Driver: localcluster.Namespaces}
}

// processes returns the names of the living processes that have one of her IDs, by that ID.
func (a account) processes(t *testing.T) map[int][]string {
	t.Helper()
	found := map[int][]string{}
	for _, file := range rig.Must[[]string](t)(filepath.Glob("/proc/[0-9]*/status")) {
		status, _ := os.ReadFile(file) // it may have ended
		var name, state string
		var user int
		for line := range strings.Lines(string(status)) {
			switch key, value, _ := strings.Cut(strings.TrimSpace(line), ":\t"); key {
			case "Name":
				name = value
			case "State":
				state = value
			case "Uid":
				rig.Must[int](t)(fmt.Sscan(value, &user))
			}
		}
		if user >= a.id && user <= a.id+debianSubordinates && !strings.HasPrefix(state, "Z") {
			found[user] = append(found[user], name)
		}
	}
	return found
}

// foreignFiles returns the files in her home directory and her /tmp that belong to another ID than her own.
func (a account) foreignFiles(t *testing.T) (paths []string) {
	t.Helper()
	tmp := filepath.Join(a.dir, "tmp")
	for _, top := range []string{a.home(), tmp} {
		err := filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
			if err == nil && path != tmp && int(info.Sys().(*syscall.Stat_t).Uid) != a.id {
				paths = append(paths, path)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return paths
}
