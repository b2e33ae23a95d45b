package debian

import (
	"archive/tar"
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/clearsign"
	"github.com/ProtonMail/go-crypto/openpgp/packet"
	"github.com/ulikunitz/xz"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A mockPackage holds one file, /sbin/NAME, which says "genuine VERSION".
type mockPackage struct {
	name, version string
	// fields are further lines of its control file.
	fields string
}

// packages parses lines of "NAME VERSION [FIELD: VALUE]".
func packages(lines ...string) []mockPackage {
	var all []mockPackage
	for _, line := range lines {
		name, rest, _ := strings.Cut(line, " ")
		version, field, hasField := strings.Cut(rest, " ")
		if hasField {
			field += "\n"
		}
		all = append(all, mockPackage{name, version, field})
	}
	return all
}

func (p mockPackage) control() string {
	return fmt.Sprintf("Package: %s\nVersion: %s\nArchitecture: amd64\n%s", p.name, p.version, p.fields)
}

func (p mockPackage) path() string { return "pool/" + p.name + "_" + p.version + ".deb" }

func (p mockPackage) deb(t *testing.T) []byte {
	out := []byte("!<arch>\n")
	add := func(name, content string) {
		out = fmt.Appendf(out, "%-16s%-12d%-6d%-6d%-8d%-10d`\n%s", name, 0, 0, 0, 644, len(content), content)
	}
	add("debian-binary", "2.0\n")
	add("control.tar", tarOf(t, "control", p.control()))
	add("data.tar", tarOf(t, "sbin/"+p.name, "genuine "+p.version))
	return out
}

func (p mockPackage) paragraph(t *testing.T) string {
	file := p.deb(t)
	return fmt.Sprintf("%sFilename: %s\nSize: %d\nSHA256: %s\n\n", p.control(), p.path(), len(file), hashOf(file))
}

func tarOf(t *testing.T, name, text string) string {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	check(t, w.AddFS(fstest.MapFS{name: {Data: []byte(text)}}))
	check(t, w.Close())
	return out.String()
}

func lockOf(t *testing.T, lines ...string) Lock {
	lock := Lock{}
	for _, p := range packages(lines...) {
		lock[p.name] = Pin{Name: p.name, Version: p.version, SHA256: hashOf(p.deb(t))}
	}
	return lock
}

// An archive is a repository in a directory, which is also served on loopback.
type archive struct {
	*testing.T
	dir    string
	server *httptest.Server
	signer *openpgp.Entity
}

// forms gives each way to name an archive in the environment.
func forms() map[string]func(*archive) {
	return map[string]func(*archive){
		"apt":       (*archive).useThroughApt,
		"directory": (*archive).useAsDirectory,
		"mirror":    (*archive).useAsMirror,
	}
}

var signer = sync.OnceValues(func() (*openpgp.Entity, error) {
	return openpgp.NewEntity("archive", "", "", &packet.Config{Algorithm: packet.PubKeyAlgoEdDSA})
})

func newArchive(t *testing.T, lines ...string) *archive {
	key, err := signer()
	check(t, err)
	a := &archive{T: t, dir: t.TempDir(), signer: key}
	files := http.FileServer(http.Dir(a.dir))
	a.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("If-Modified-Since") // The archive changes more than once a second.
		files.ServeHTTP(w, r)
	}))
	t.Cleanup(a.server.Close)
	a.publish(lines...)
	return a
}

func (a *archive) write(name string, data []byte) {
	path := filepath.Join(a.dir, name)
	check(a.T, os.MkdirAll(filepath.Dir(path), 0o755))
	check(a.T, os.WriteFile(path, data, 0o644))
}

func (a *archive) alter(name, from, to string) {
	data, err := os.ReadFile(filepath.Join(a.dir, name))
	check(a.T, err)
	a.write(name, bytes.Replace(data, []byte(from), []byte(to), 1))
}

// publish replaces all packages. Those named firmware-* go to a mirror's list of non-free firmware.
func (a *archive) publish(lines ...string) {
	check(a.T, os.RemoveAll(filepath.Join(a.dir, "pool")))
	lists := map[string]string{mainList: "", firmwareList: ""}
	for _, p := range packages(lines...) {
		a.write(p.path(), p.deb(a.T))
		list := mainList
		if strings.HasPrefix(p.name, "firmware-") {
			list = firmwareList
		}
		lists[list] += p.paragraph(a.T)
	}
	a.write("Packages", []byte(lists[mainList]+lists[firmwareList]))

	var release bytes.Buffer
	signed, err := clearsign.Encode(&release, a.signer.PrivateKey, nil)
	check(a.T, err)
	fmt.Fprintln(signed, "Origin: Debian\nSuite: stable\nDate: Sat, 01 Jan 2000 00:00:00 UTC\nSHA256:")
	for name, text := range lists {
		packed := a.compress(text)
		a.write("dists/stable/"+name, packed)
		fmt.Fprintf(signed, " %s %d %s\n", hashOf(packed), len(packed), name)
		fmt.Fprintf(signed, " %s %d %s\n", hashOf([]byte(text)), len(text), strings.TrimSuffix(name, ".xz"))
	}
	check(a.T, signed.Close())
	a.write("dists/stable/InRelease", release.Bytes())
}

func (a *archive) compress(text string) []byte {
	var packed bytes.Buffer
	w, err := xz.WriterConfig{DictCap: 4096}.NewWriter(&packed)
	check(a.T, err)
	_, err = w.Write([]byte(text))
	check(a.T, err)
	check(a.T, w.Close())
	return packed.Bytes()
}

func (a *archive) useAsDirectory() { a.Setenv(SourceVariable, filepath.Join(a.dir, "pool")) }

func (a *archive) useAsMirror() {
	var keyring bytes.Buffer
	check(a.T, a.signer.Serialize(&keyring))
	a.write("keyring.gpg", keyring.Bytes())
	a.Setenv(SourceVariable, a.server.URL+" stable")
	a.Setenv(KeyringVariable, filepath.Join(a.dir, "keyring.gpg"))
}

// useThroughApt gives the real apt a root of its own, so that it reads and writes nothing of the host's.
// It leaves that root with fresh lists.
func (a *archive) useThroughApt() { a.useThroughAptAs("deb [trusted=yes] " + a.server.URL + " ./") }

func (a *archive) useThroughAptAs(source string) {
	root := filepath.Join(a.dir, "host")
	for _, dir := range []string{"etc/apt/apt.conf.d", "etc/apt/preferences.d", "var/lib/apt/lists/partial"} {
		check(a.T, os.MkdirAll(filepath.Join(root, dir), 0o755))
	}
	a.write("host/status", nil)
	a.write("host/etc/apt/sources.list", []byte(source+"\n"))
	a.write("host/apt.conf", fmt.Appendf(nil, `Dir "%s"; Dir::State::status "%[1]s/status";
		Dir::Cache::pkgcache ""; Dir::Cache::srcpkgcache ""; APT::Architecture "amd64"; APT::Architectures {"amd64";};
		APT::Sandbox::User "root"; Acquire::http::Proxy "DIRECT"; Acquire::Retries "0"; Acquire::Languages "none";
		`, root))
	a.Setenv("APT_CONFIG", filepath.Join(root, "apt.conf"))
	a.Setenv(SourceVariable, "")
	if out, err := (apt{}).command(a.Context(), "apt-get", "update").CombinedOutput(); err != nil {
		a.Fatalf("apt-get update: %v: %s", err, out)
	}
}
