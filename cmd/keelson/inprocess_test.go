package main

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/cli/localcluster/lifecycle"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/image/installerimage"
)

// A desk runs commands in this process, with no terminal, in a home and a directory of its own.
type desk struct {
	*testing.T
	home state.Home
	// input is the commands' standard input.
	input []byte
	// failure has what main would have printed for the last failure.
	failure strings.Builder
}

func newDesk(t *testing.T) *desk {
	d := &desk{T: t, home: state.Home(t.TempDir())}
	t.Setenv(state.Variable, string(d.home))
	t.Setenv(contextVariable, "")
	t.Setenv(lifecycle.IsolatedVariable, "1")
	t.Chdir(t.TempDir())
	return d
}

func (d *desk) must(err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

func (d *desk) write(path string, data []byte) {
	d.Helper()
	d.must(os.MkdirAll(filepath.Dir(path), 0o700))
	d.must(os.WriteFile(path, data, 0o600))
}

func (d *desk) read(path string) []byte {
	d.Helper()
	data, err := os.ReadFile(path)
	d.must(err)
	return data
}

// holds checks a file's content.
func (d *desk) holds(path string, want []byte) {
	d.Helper()
	if got, err := os.ReadFile(path); !bytes.Equal(got, want) {
		d.Errorf("%s holds %.40q, and not %.40q: %v", path, got, want, err)
	}
}

// try returns all that a command prints.
func (d *desk) try(line string) (string, error) {
	dir := d.TempDir()
	d.write(filepath.Join(dir, "in"), d.input)
	in, err := os.Open(filepath.Join(dir, "in"))
	d.must(err)
	defer in.Close()
	out, err := os.Create(filepath.Join(dir, "out"))
	d.must(err)
	defer out.Close()
	stdin, stdout, stderr := os.Stdin, os.Stdout, os.Stderr
	os.Stdin, os.Stdout, os.Stderr = in, out, out
	defer func() { os.Stdin, os.Stdout, os.Stderr = stdin, stdout, stderr }()

	ctx, cancel := context.WithTimeout(d.Context(), time.Minute)
	defer cancel()
	root := rootCommand()
	root.SetArgs(strings.Fields(line))
	cmd, err := root.ExecuteContextC(ctx)
	if err != nil {
		d.failure.Reset()
		writeFailure(&d.failure, cmd, err)
	}
	return string(d.read(out.Name())), err
}

func (d *desk) run(line string) string {
	d.Helper()
	out, err := d.try(line)
	if err != nil {
		d.Fatalf("keelson %s: %v\n%s", line, err, out)
	}
	return out
}

func (d *desk) refuses(line, cause string) string {
	d.Helper()
	out, err := d.try(line)
	if err == nil || !strings.Contains(err.Error(), cause) {
		d.Errorf("keelson %s should fail with %q, and the error is: %v", line, cause, err)
	}
	return out
}

// image writes a tiny disk image.
func (d *desk) image(path string) {
	d.Helper()
	f, err := os.Create(path)
	d.must(err)
	defer f.Close()
	kernel, root := imagetest.Parts(d)
	image := installerimage.Image{Loader: imagetest.Program(d), Kernel: kernel, Root: root, Installer: []byte("i")}
	d.must(image.Write(f))
}

// A deskNode stands in for the only controller of a desk's cluster, on loopback.
type deskNode struct {
	*nodetest.Node
	ca    *pki.CA
	owner seed.Owner
	// duringBackup is called while a backup is being taken.
	duringBackup func()
	// handed gets the public key or the CA of each request that has one.
	handed chan []byte
	backup []byte
	// failedVolumes are those that a backup lacks.
	failedVolumes []*nodev1.BackupVolume
}

// serve starts a node, and makes its cluster the home's.
func (d *desk) serve(n *deskNode) *deskNode {
	d.Helper()
	c := nodetest.NewCluster(d)
	c.Home = d.home
	n.Node = nodetest.Controller("a")
	n.ca = c.CA
	n.owner = c.Owner()
	n.backup = c.Backup()
	n.handed = make(chan []byte, 100)
	d.must(d.home.Save(state.Cluster{CAs: string(c.CA.Bundle())}))
	c.Add(n)
	return n
}

func (n *deskNode) AddUser(_ context.Context, r *nodev1.AddUserRequest) (*nodev1.AddUserResponse, error) {
	n.handed <- r.GetPublicKey()
	return &nodev1.AddUserResponse{}, nil
}

func (n *deskNode) RotateRoots(_ context.Context, r *nodev1.RotateRootsRequest) (*nodev1.RotateRootsResponse, error) {
	n.handed <- r.GetAuthority()
	return &nodev1.RotateRootsResponse{}, nil
}

func (n *deskNode) TakeBackup(_ *nodev1.TakeBackupRequest, stream grpc.ServerStreamingServer[nodev1.Chunk]) error {
	if n.duringBackup != nil {
		n.duringBackup()
	}
	return stream.Send(&nodev1.Chunk{Data: n.backup})
}
