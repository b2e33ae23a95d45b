package state

import (
	"bytes"
	"crypto/rand"
	"crypto/x509"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/image/signing"
)

func ownersHome(t *testing.T) Home {
	h := Home(t.TempDir())
	_, err := h.Owner()
	imagetest.Must(t, err)
	return h
}

func content(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	imagetest.Must(t, err)
	return data
}

func checkKeptBeside(t *testing.T, path string, want []byte) {
	t.Helper()
	copies, _ := filepath.Glob(path + ".*") // the pattern is valid
	if !slices.ContainsFunc(copies, func(kept string) bool { return bytes.Equal(content(t, kept), want) }) {
		t.Errorf("what %s held is lost; beside it are %v", path, copies)
	}
}

// recertified returns the key with a certificate that the home would not make itself.
func recertified(t *testing.T, key signing.Key) signing.Key {
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, key.Certificate, key.Public(), key.PrivateKey)
	imagetest.Must(t, err)
	key.Certificate, err = x509.ParseCertificate(der)
	imagetest.Must(t, err)
	return key
}

func TestALinkToAKeyOnADriveThatIsAwayIsNotReplaced(t *testing.T) {
	for _, name := range []string{adminFile, imageFile, recoveryFile} {
		h := Home(t.TempDir())
		imagetest.Must(t, os.Mkdir(h.Path("keys"), 0o700))
		imagetest.Must(t, os.Symlink("unplugged/key", h.Path(name)))
		_, refusal := h.Owner()
		if _, err := os.Readlink(h.Path(name)); err != nil || refusal == nil {
			t.Errorf("%s has been replaced by a new key: %v", name, err)
		}
	}
}

func TestNoImageKeyIsMadeInThePlaceOfOneThatWasMovedAway(t *testing.T) {
	h := ownersHome(t)
	imagetest.Must(t, os.Remove(h.Path(imageFile)))
	_, refusal := h.Owner()
	if _, err := os.Stat(h.Path(imageFile)); err == nil || refusal == nil {
		t.Errorf("a key was made, and the error is: %v", refusal)
	}
}

func TestAnImageCertificateThatIsReplacedIsKept(t *testing.T) {
	h := ownersHome(t)
	old, err := h.ImageKey()
	imagetest.Must(t, err)
	next, path := recertified(t, old).Certificate.Raw, filepath.Join(t.TempDir(), "db.der")
	imagetest.Must(t, os.WriteFile(path, next, 0o600))
	imagetest.Must(t, h.ImportImageKey(h.Path(imageFile), path))
	checkKeptBeside(t, h.ImageCertificateFile(), old.Certificate.Raw)
	if !bytes.Equal(content(t, h.ImageCertificateFile()), next) {
		t.Error("the home has not taken the new certificate")
	}
}

func TestAnImageKeyThatIsCopiedInKeepsTheCertificateInItsFile(t *testing.T) {
	h, key := Home(t.TempDir()), recertified(t, imagetest.Key(t))
	private, err := pki.KeyPEM(key.PrivateKey)
	imagetest.Must(t, err)
	imagetest.Must(t, os.Mkdir(h.Path("keys"), 0o700))
	imagetest.Must(t, os.WriteFile(h.Path(imageFile), append(private, pki.CertificatesPEM(key.Certificate)...), 0o600))
	if got, err := h.ImageKey(); err != nil || !got.Certificate.Equal(key.Certificate) {
		t.Errorf("it has another certificate: %v", err)
	}
}

func TestAUsersKeyIsReplacedOnlyOnceItIsKept(t *testing.T) {
	h := ownersHome(t)
	old := content(t, h.Path(adminFile))
	letIn := func([]byte) error { return nil }
	imagetest.Must(t, h.ReplaceUser(letIn))
	checkKeptBeside(t, h.Path(adminFile), old)

	imagetest.Must(t, os.Remove(h.Path(adminFile)))
	imagetest.Must(t, os.Symlink("unplugged/key", h.Path(adminFile)))
	if h.ReplaceUser(letIn) == nil {
		t.Error("a key that could not be read was replaced")
	}
}

func TestLoggingInAgainKeepsTheSecretsOfAdoptedNodes(t *testing.T) {
	h := Home(t.TempDir())
	before := []Node{{Name: "a", NodeAPI: "old", Secret: "1"}, {Name: "b", NodeAPI: "b", Secret: "2"}, {Name: "gone"}}
	imagetest.Must(t, h.Save(Cluster{CAs: "same", Nodes: before}))
	imagetest.Must(t, h.Begin(Cluster{CAs: "same", Nodes: []Node{{Name: "a", NodeAPI: "new"}}}))
	want := []Node{{Name: "a", NodeAPI: "new", Secret: "1"}, before[1]}
	if got, err := h.Cluster(); !slices.Equal(got.Nodes, want) {
		t.Errorf("the nodes are %v: %v", got.Nodes, err)
	}
}

func TestAClusterThatCannotBeReadIsKeptWhenItIsForgotten(t *testing.T) {
	h, newer := Home(t.TempDir()), []byte(`{"format": "keelson-cluster", "version": 99}`)
	imagetest.Must(t, os.WriteFile(h.Path(clusterFile), newer, 0o600))
	imagetest.Must(t, h.Forget())
	checkKeptBeside(t, h.Path(clusterFile), newer)
}
