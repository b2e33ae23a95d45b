package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/api/contact"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/image/installerimage"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// A desk runs commands in this process, with no terminal, in a home and a folder of its own.
type desk struct {
	*testing.T
	home state.Home
	// input is the commands' standard input.
	input []byte
}

func newDesk(t *testing.T) *desk {
	d := &desk{T: t, home: state.Home(t.TempDir())}
	t.Setenv(state.Variable, string(d.home))
	t.Setenv(contextVariable, "")
	t.Setenv(isolatedVariable, "1")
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
	root := (&cli{}).root()
	root.SetArgs(strings.Fields(line))
	err = root.ExecuteContext(ctx)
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
	d.must(
		installerimage.Image{Loader: imagetest.Program(d), Kernel: kernel, Root: root, Installer: []byte("i")}.Write(f),
	)
}

// A deskNode stands in for the only controller of a desk's cluster, on loopback.
type deskNode struct {
	nodev1.UnimplementedNodeServer
	nodev1.UnimplementedClusterServer
	nodev1.UnimplementedRecoveryServer
	authority *pki.CA
	owner     seed.Owner
	// revoked has it refuse the user, as a node does.
	revoked bool
	// duringBackup is called while a backup is being taken.
	duringBackup func()
	// handed gets the public key or the authority of each request that has one.
	handed chan []byte
}

func (d *desk) serve(n *deskNode) *deskNode {
	d.Helper()
	var err error
	n.handed = make(chan []byte, 100)
	n.owner, err = d.home.Owner()
	d.must(err)
	n.authority, err = pki.NewCA("node")
	d.must(err)
	leaf, err := n.authority.Issue(pki.Request{Name: "a", Hosts: []string{client.ServerName}})
	d.must(err)
	listener, err := new(net.ListenConfig).Listen(d.Context(), "tcp", "127.0.0.1:0")
	d.must(err)
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{Certificates: []tls.Certificate{leaf.TLS()}})))
	nodev1.RegisterNodeServer(server, n)
	nodev1.RegisterClusterServer(server, n)
	nodev1.RegisterRecoveryServer(server, n)
	go func() { _ = server.Serve(listener) }() // until it is stopped
	d.Cleanup(server.Stop)
	nodes := []state.Node{{Name: "a", NodeAPI: listener.Addr().String()}}
	d.must(d.home.Save(state.Cluster{CAs: string(n.authority.Bundle()), Nodes: nodes}))
	return n
}

func (n *deskNode) Status(context.Context, *nodev1.StatusRequest) (*nodev1.StatusResponse, error) {
	if n.revoked {
		return nil, status.Error(codes.PermissionDenied, "the user ada is revoked")
	}
	return &nodev1.StatusResponse{
		Name: "a", Roles: []string{"controller"}, Serving: true, Authorities: n.authority.Bundle(),
	}, nil
}

// deskCode is the one on a deskNode's console.
const deskCode = "AAAAA-AAAAA-AAAAA-AAAAA"

func (n *deskNode) Contact(ctx context.Context, _ *nodev1.ContactRequest) (*nodev1.ContactResponse, error) {
	caller, _ := peer.FromContext(ctx)
	proof, err := contact.Prove(caller.AuthInfo.(credentials.TLSInfo).State, contact.Node, deskCode, nil)
	return &nodev1.ContactResponse{Proof: proof}, err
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
	var file bytes.Buffer
	header := backupfile.Header{Cluster: "lab", Time: time.Now(), Owner: n.owner}
	if _, err := backupfile.Write(&file, header, n.authority, []byte("{}"), io.MultiReader()); err != nil {
		return err
	}
	return stream.Send(&nodev1.Chunk{Data: file.Bytes()})
}
