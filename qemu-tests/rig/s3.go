package rig

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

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

// An S3 is MinIO at a loopback address and port, with one bucket.
type S3 string

// S3Secret is its secret key.
const S3Secret = "a-secret-of-the-tests"

// S3Programs returns the paths of the server and its client. A test calls it before it leaves the host's network.
func S3Programs(t testing.TB) (server, client string) {
	t.Helper()
	// On many hosts "mc" is another program.
	return Conda(t, "minio", "minio-server"), CondaForge(t, "mc", "minio-client")
}

// NewS3 runs one until the test ends.
func NewS3(t testing.TB) S3 {
	t.Helper()
	address := fmt.Sprintf("127.250.%d.%d:8333", rand.N(256), 1+rand.N(254))
	serverPath, clientPath := S3Programs(t)
	environment := []string{
		"HOME=" + t.TempDir(),
		"MINIO_ROOT_USER=tests",
		"MINIO_ROOT_PASSWORD=" + S3Secret,
		"MINIO_UPDATE=off",
		"MINIO_BROWSER=off",
		"MC_HOST_s3=http://tests:" + S3Secret + "@" + address,
	}
	server := exec.CommandContext(t.Context(), serverPath, "server", "--quiet", "--address", address, t.TempDir())
	server.Env, server.SysProcAttr = environment, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	var log bytes.Buffer
	server.Stdout, server.Stderr = &log, &log
	check(t, server.Start())
	t.Cleanup(func() {
		if _ = server.Wait(); t.Failed() { // the test's end kills it
			t.Logf("the S3 server:\n%.8000s", &log)
		}
	})
	for _, command := range []string{
		"mb --ignore-existing s3/backups",
		"admin user add s3 writer " + S3Secret,
		"admin policy attach s3 writeonly --user writer",
	} {
		graphtest.Eventually(t, 3*time.Minute, func() error {
			client := exec.CommandContext(t.Context(), clientPath, strings.Fields(command)...)
			client.Env = environment
			if out, err := client.CombinedOutput(); err != nil {
				return fmt.Errorf("mc %s: %w: %s", command, err, out)
			}
			return nil
		})
	}
	return S3(address)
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
	return strings.Replace(s.Field(at, S3Secret), "accessKey: tests", "region: us-east-1, accessKey: writer", 1)
}

// Config returns a configuration file with which the host reaches it.
func (s S3) Config(t testing.TB) string {
	return File(t, "cluster.yaml",
		"apiVersion: keelson/v1\nkind: Cluster\nbackups: {"+s.Field(string(s), S3Secret)+"}\n")
}
