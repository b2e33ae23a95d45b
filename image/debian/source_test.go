package debian_test

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/clearsign"
	"github.com/ProtonMail/go-crypto/openpgp/packet"
	"github.com/ulikunitz/xz"

	"github.com/keelson-os/keelson/image/debian"
)

const control = "Package: tool\nVersion: 1.0\nArchitecture: amd64\n"

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// deb returns a package that holds /sbin/tool.
func deb(t *testing.T, content string) []byte {
	archive := func(name, text string) string {
		var out bytes.Buffer
		w := tar.NewWriter(&out)
		check(t, w.AddFS(fstest.MapFS{name: {Data: []byte(text)}}), w.Close())
		return out.String()
	}
	out := []byte("!<arch>\n")
	for _, member := range [][2]string{{"debian-binary", "2.0\n"}, {"control.tar", archive("control", control)}, {"data.tar", archive("sbin/tool", content)}} {
		out = fmt.Appendf(out, "%-16s%-12d%-6d%-6d%-8d%-10d`\n%s", member[0], 0, 0, 0, 644, len(member[1]), member[1])
	}
	return out
}

// fetch unpacks the package from the source in the environment, and returns its file.
func fetch(t *testing.T, cache string) (string, error) {
	index, err := debian.Open(t.Context())
	if err != nil {
		return "", err
	}
	packages, err := index.Resolve("tool")
	check(t, err)
	tree, err := debian.Unpack(t.Context(), cache, "tree", packages)
	if err != nil {
		return "", err
	}
	content, err := os.ReadFile(filepath.Join(tree.Dir, "usr/sbin/tool"))
	return string(content), err
}

// mirror serves a signed archive, and returns its files.
func mirror(t *testing.T) fstest.MapFS {
	file := deb(t, "genuine")
	var list, release, keyring bytes.Buffer
	packer, err1 := xz.NewWriter(&list)
	signer, err2 := openpgp.NewEntity("archive", "", "", &packet.Config{Algorithm: packet.PubKeyAlgoEdDSA})
	check(t, err1, err2)
	fmt.Fprintf(packer, "%sFilename: pool/tool.deb\nSHA256: %x\n", control, sha256.Sum256(file))
	signed, err := clearsign.Encode(&release, signer.PrivateKey, nil)
	check(t, err, packer.Close())
	fmt.Fprintf(signed, "SHA256:\n %x %d main/binary-amd64/Packages.xz\n", sha256.Sum256(list.Bytes()), list.Len())
	path := filepath.Join(t.TempDir(), "keyring")
	check(t, signed.Close(), signer.Serialize(&keyring), os.WriteFile(path, keyring.Bytes(), 0o644))

	files := fstest.MapFS{
		"pool/tool.deb":                              {Data: file},
		"dists/stable/InRelease":                     {Data: release.Bytes()},
		"dists/stable/main/binary-amd64/Packages.xz": {Data: list.Bytes()},
	}
	server := httptest.NewServer(http.FileServerFS(files))
	t.Cleanup(server.Close)
	t.Setenv(debian.SourceVariable, server.URL+" stable")
	t.Setenv(debian.KeyringVariable, path)
	return files
}

func TestAMirrorFillsACacheThatServesAsAFolder(t *testing.T) {
	mirror(t)
	cache := t.TempDir()
	if got, err := fetch(t, cache); got != "genuine" {
		t.Fatalf("from the mirror came %q: %v", got, err)
	}
	t.Setenv(debian.SourceVariable, filepath.Join(cache, "debs"))
	if got, err := fetch(t, t.TempDir()); got != "genuine" {
		t.Errorf("from the folder came %q: %v", got, err)
	}
}

func TestATamperedMirrorIsRefused(t *testing.T) {
	for _, c := range []struct{ file, from, to, want string }{
		{"pool/tool.deb", "genuine", "altered", "does not have the hash"},
		{"dists/stable/main/binary-amd64/Packages.xz", "7zXZ", "7zxz", "not the one that was signed"},
		{"dists/stable/InRelease", "main/", "other/", "not signed by a key"},
	} {
		file := mirror(t)[c.file]
		file.Data = bytes.Replace(file.Data, []byte(c.from), []byte(c.to), 1)
		if _, err := fetch(t, t.TempDir()); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: want %q, got %v", c.file, c.want, err)
		}
	}
}
