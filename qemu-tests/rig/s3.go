package rig

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/keelson-os/keelson/base/graph/graphtest"
)

// Conda returns the path of a program: from PATH, or else from its package in conda-forge.
func Conda(t testing.TB, program, pkg string) string {
	t.Helper()
	if found, err := exec.LookPath(program); err == nil {
		return found
	}
	return CondaForge(t, program, pkg)
}

// CondaForge is [Conda] for when the host's own build of a program would not do.
func CondaForge(t testing.TB, program, pkg string) string {
	t.Helper()
	prefix := Out("cache/conda/" + pkg)
	if _, err := os.Stat(filepath.Join(prefix, "bin", program)); err != nil {
		args := []string{"create", "-q", "-y", "-p", prefix, "-c", "conda-forge", pkg}
		if out, err := exec.CommandContext(t.Context(), "micromamba", args...).CombinedOutput(); err != nil {
			t.Fatalf("this needs %s, or micromamba to install it: %v\n%s", program, err, out)
		}
	}
	return filepath.Join(prefix, "bin", program)
}

// An S3 is SeaweedFS at a loopback address and port, with one bucket.
type S3 string

// S3Secret is its secret key.
const S3Secret = "a-secret-of-the-tests"

// NewS3 runs one until the test ends.
func NewS3(t testing.TB) S3 {
	t.Helper()
	host, dir := fmt.Sprintf("127.250.%d.%d", rand.N(256), 1+rand.N(254)), t.TempDir()
	port := reserveS3Ports(t)
	address := fmt.Sprintf("%s:%d", host, port)
	ports := fmt.Sprintf(" -s3.port=%d -filer.port=%d -volume.port=%d -master.port=%d", port, port+1, port+2, port+3)
	access := File(
		t,
		"s3.json",
		`{"identities": [{"name": "tests",
			"credentials": [{"accessKey": "tests", "secretKey": "`+S3Secret+`"}], "actions": ["Admin"]},
			{"name": "writer",
			"credentials": [{"accessKey": "writer", "secretKey": "`+S3Secret+`"}], "actions": ["Write"]}]}`,
	)
	weed := exec.CommandContext(
		t.Context(),
		Conda(t, "weed", "seaweedfs"),
		append(strings.Fields("server -s3 -master.telemetry=false -volume.max=200 -master.volumeSizeLimitMB=64"+ports),
			"-ip="+host, "-ip.bind="+host, "-s3.ip.bind="+host, "-dir="+dir, "-s3.config="+access)...)
	weed.Dir, weed.Env, weed.SysProcAttr = dir, []string{
		"HOME=" + dir,
		"TMPDIR=" + dir,
	}, &syscall.SysProcAttr{
		Pdeathsig: syscall.SIGKILL,
	}
	var log bytes.Buffer
	weed.Stderr = &log
	check(t, weed.Start())
	t.Cleanup(func() {
		if _ = weed.Wait(); t.Failed() { // the test's end kills it
			t.Logf("the S3 server's errors and warnings:\n%.8000s",
				bytes.Join(regexp.MustCompile(`(?m)^[EW].*`).FindAll(log.Bytes(), -1), []byte("\n")))
		}
	})
	client, err := minio.New(address,
		&minio.Options{Creds: credentials.NewStaticV4("tests", S3Secret, ""), MaxRetries: 1})
	check(t, err)
	graphtest.Eventually(t, 3*time.Minute,
		func() error { return client.MakeBucket(t.Context(), "backups", minio.MakeBucketOptions{}) })
	return S3(address)
}

// reserveS3Ports returns the first of four ports that no other test's SeaweedFS has. An address of its own is not
// enough: its parts find each other through sockets in /tmp that are named for their ports, whatever TMPDIR says.
func reserveS3Ports(t testing.TB) int {
	t.Helper()
	const grpcOffset = 10_000
	for {
		port := 11_000 + 4*rand.N(2500)
		reservation := fmt.Sprint("/tmp/keelson-s3-", port)
		err := os.Mkdir(reservation, 0o700)
		if errors.Is(err, fs.ErrExist) {
			continue
		}
		check(t, err)
		t.Cleanup(func() {
			for i := range 4 {
				for _, p := range []int{port + i, port + i + grpcOffset} {
					sockets, _ := filepath.Glob(fmt.Sprintf("/tmp/seaweedfs-*-%d.sock", p)) // The pattern is valid.
					for _, socket := range sockets {
						os.RemoveAll(socket)
					}
				}
			}
			os.RemoveAll(reservation)
		})
		return port
	}
}

// Dial connects to it.
func (s S3) Dial(ctx context.Context) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", string(s))
}

// Field returns the configuration's "s3", for one who reaches it at an address and port.
func (S3) Field(at, secret string) string {
	return fmt.Sprintf(
		`s3: {endpoint: "http://%s", bucket: backups, folder: site/one, accessKey: tests, secretKey: %s}`, at, secret)
}

// WriterField is like Field, with a key that may neither list nor read.
func (s S3) WriterField(at string) string {
	return strings.Replace(s.Field(at, S3Secret), "accessKey: tests", "accessKey: writer", 1)
}

// Config returns a configuration file with which the host reaches it.
func (s S3) Config(t testing.TB) string {
	return File(t, "cluster.yaml",
		"apiVersion: keelson/v1\nkind: Cluster\nbackups: {"+s.Field(string(s), S3Secret)+"}\n")
}
