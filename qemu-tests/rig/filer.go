package rig

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/localcluster/lan"
	"github.com/keelson-os/keelson/image/debian"
)

// FilerPorts are those of rpcbind, NFS, its mount and lock protocols, and iSCSI.
func FilerPorts() []int { return []int{111, 2049, 20048, 32803, 3260} }

// A Filer is Debian's nfs-ganesha and tgt, in a network of their own, where they have the gateway's address.
// testdata/filer says what they serve.
type Filer struct {
	// Debian has their packages, and dosfstools.
	Debian  *debian.Tree
	root    string
	network Network
}

// NewFiler returns one that does not serve yet.
func NewFiler(t testing.TB) *Filer {
	t.Helper()
	f := &Filer{root: t.TempDir()}
	f.Debian = DebianTree(t,
		"nfs-ganesha", "nfs-ganesha-mem", "nfs-common", "rpcbind", "netbase", "tgt", "dosfstools", "busybox-static")
	check(t, os.CopyFS(f.root, os.DirFS(Testdata("filer"))))
	check(t, os.Mkdir(filepath.Join(f.root, "luns"), 0o755))
	return f
}

// AddLUN returns the file of a blank disk, which will be LUN 1 of the target iqn.2026-01.test.keelson:NAME.
func (f *Filer) AddLUN(t testing.TB, name string, mib int64) string {
	t.Helper()
	path := filepath.Join(f.root, "luns", name)
	check(t, os.WriteFile(path, nil, 0o644))
	check(t, os.Truncate(path, mib<<20))
	return path
}

// Start starts the servers, which run until the test ends.
func (f *Filer) Start(t testing.TB) {
	t.Helper()
	output, err := os.Create(filepath.Join(f.root, "output"))
	check(t, err)
	defer output.Close()
	busybox := filepath.Join(f.Debian.Dir, "usr/bin/busybox")
	cmd := exec.CommandContext(t.Context(), busybox, "sh", "serve", f.Debian.Dir, lan.Gateway.Addr().String())
	cmd.Dir, cmd.Stdout, cmd.Stderr = f.root, output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:   syscall.CLONE_NEWNET | syscall.CLONE_NEWPID,
		Unshareflags: syscall.CLONE_NEWNS, // this way all mounts become private
		Pdeathsig:    syscall.SIGKILL,
	}
	check(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait() // the test's end kills it
		if t.Failed() {
			t.Logf("the filer printed:\n%s", read(t, output.Name()))
		}
	})
	f.network = Network(cmd.Process.Pid)
	graphtest.Eventually(t, time.Minute, func() error {
		_, err := os.Stat(filepath.Join(f.root, "ready"))
		return err
	})
}

// Offer makes a port of a cluster's gateway lead to one of the filer's, until cut is called or the test ends.
func (f *Filer) Offer(t testing.TB, c Cluster, port, to int) (cut func()) {
	t.Helper()
	ctx, hangUp := context.WithCancel(t.Context())
	listener := Listen(t, c.Home, port)
	var forwarding sync.WaitGroup
	forwarding.Go(func() {
		Forward(ctx, listener, func(ctx context.Context) (net.Conn, error) {
			conn, err := f.network.Dial(ctx, "tcp", fmt.Sprintf("%s:%d", lan.Gateway.Addr(), to))
			if err == nil {
				context.AfterFunc(ctx, func() { conn.Close() })
			}
			return conn, err
		})
	})
	return func() {
		listener.Close()
		hangUp()
		forwarding.Wait()
	}
}
