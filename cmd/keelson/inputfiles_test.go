package main

import (
	"bytes"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/pki/pkitest"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/image/installer"
)

// asWindowsSavesIt runs a test for each way of saving a text.
func asWindowsSavesIt(t *testing.T, test func(d *desk, save func([]byte) []byte)) {
	for name, encode := range map[string]func([]byte) ([]byte, error){
		"UTF-8":            unicode.UTF8.NewEncoder().Bytes,
		"UTF-8 with a BOM": unicode.UTF8BOM.NewEncoder().Bytes,
		"UTF-16LE":         unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes,
		"UTF-16BE":         unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().Bytes,
	} {
		t.Run(name, func(t *testing.T) {
			d := newDesk(t)
			test(d, func(text []byte) []byte {
				saved, err := encode(bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n")))
				d.must(err)
				return saved
			})
		})
	}
}

func TestAUserIsAddedAndLogsInWithFilesFromWindows(t *testing.T) {
	asWindowsSavesIt(t, func(d *desk, save func([]byte) []byte) {
		n := d.serve(&deskNode{})
		d.input = save([]byte(d.run("users key")))
		d.write("access.json", save([]byte(d.run("users add ada --key -"))))
		if !bytes.Equal(<-n.handed, n.owner.Admin) {
			d.Error("the node got another key")
		}
		d.must(d.home.Forget())
		d.run("login access.json")
	})
}

func TestAHomeWorksWithKeysThatWereCopiedThroughAnEditor(t *testing.T) {
	asWindowsSavesIt(t, func(d *desk, save func([]byte) []byte) {
		n := d.serve(&deskNode{})
		d.must(d.home.Forget())
		for _, name := range []string{"admin.pem", "image.pem", "recovery.json", "authorities.pem"} {
			path := d.home.Path("keys/" + name)
			d.write(path, save(d.read(path)))
		}
		owner, err := d.home.Owner()
		d.must(err)
		if !bytes.Equal(owner.Admin, n.owner.Admin) || !bytes.Equal(owner.Image, n.owner.Image) ||
			!bytes.Equal(owner.RecoveryEncryption, n.owner.RecoveryEncryption) {
			d.Error("the home has other keys")
		}
		if !d.home.Knows(n.ca.Bundle()) {
			d.Error("the home does not know its backups")
		}
	})
}

func TestARecoveryKeyFromWindowsRegainsAccess(t *testing.T) {
	asWindowsSavesIt(t, func(d *desk, save func([]byte) []byte) {
		d.serve(&deskNode{})
		d.write("recovery.json", save(d.read(d.home.RecoveryFile())))
		d.must(os.Remove(d.home.RecoveryFile()))
		d.run("recover access --key recovery.json")
	})
}

func TestAnImageKeyAndItsCertificateComeInOneFile(t *testing.T) {
	key := imagetest.Key(t)
	private, err := pki.KeyPEM(key.PrivateKey)
	imagetest.Must(t, err)
	chain := pki.CertificatesPEM(imagetest.Key(t).Certificate, key.Certificate)
	asWindowsSavesIt(t, func(d *desk, save func([]byte) []byte) {
		orders := map[string][]byte{"a": slices.Concat(chain, private), "b": slices.Concat(private, chain)}
		for context, text := range orders {
			d.write("db.pem", save(text))
			d.run("init --image-key db.pem --image-certificate db.pem --context " + context)
			d.holds(state.Home(d.home.Path("contexts/"+context)).ImageCertificateFile(), key.Certificate.Raw)
		}
	})
}

func TestACAReachesTheNodeInOrder(t *testing.T) {
	root, err := pki.NewCA("root")
	imagetest.Must(t, err)
	want := pkitest.Intermediate(t, root, 90)
	blocks := strings.SplitAfter(string(want), "-----END CERTIFICATE-----\n")
	slices.Reverse(blocks)
	asWindowsSavesIt(t, func(d *desk, save func([]byte) []byte) {
		n := d.serve(&deskNode{})
		d.write("ca.pem", save([]byte(strings.Join(blocks, "Bag Attributes\n"))))
		d.run("certs rotate kubernetes --authority ca.pem --no-wait --yes")
		if got := <-n.handed; !bytes.Equal(got, want) {
			d.Errorf("the node got %q", got)
		}
	})
}

func TestAFileThatCannotWorkIsRefusedWithItsCause(t *testing.T) {
	d := newDesk(t)
	n := d.serve(&deskNode{})
	d.write("locked.pem", pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: []byte("sealed")}))
	d.write("rsa.pub", pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: n.owner.Image}))
	d.write("ca.der", n.ca.Certificate.Raw)
	d.write("pasted.json", append(d.read(d.home.RecoveryFile()), "\nRegards"...))
	admin := d.home.Path("keys/admin.pem")
	for line, cause := range map[string]string{
		"users add ada --key " + admin:                           "no public key, only a certificate and a private key",
		"users add ada --key rsa.pub":                            "an RSA key of 2048 bits, and an ECDSA P-256",
		"recover access --key pasted.json":                       "pasted.json, line 2: it is not the JSON",
		"users add ada --key -":                                  "standard input is empty",
		"certs rotate --no-wait --authority ca.der":              "only a certificate in DER",
		"certs rotate --no-wait --authority " + admin:            "may not sign others",
		"init --image-key locked.pem --image-certificate ca.der": "an encrypted key",
		"init --image-certificate ca.der --image-key " + admin:   "an ECDSA key on the curve P-256, and an RSA key",
	} {
		d.refuses(line, cause)
	}
	if len(n.handed) > 0 {
		t.Error("the node was handed one of them")
	}
}

func TestFirmwareTrustsEveryCertificateOfABundle(t *testing.T) {
	d := newDesk(t)
	d.run("init")
	d.image("in.raw")
	bundle := []*x509.Certificate{imagetest.Key(t).Certificate, imagetest.Key(t).Certificate}
	d.write("roms.pem", pki.CertificatesPEM(bundle...))
	d.run("media out.efi --image in.raw --enrol --trust roms.pem")
	program := d.read("out.efi")
	var plan json.RawMessage
	at := bytes.Index(program, []byte(`{"format":"`+installer.PlanFormat.Name))
	d.must(json.NewDecoder(bytes.NewReader(program[at:])).Decode(&plan))
	decoded, err := installer.PlanFormat.Decode(plan)
	d.must(err)
	for i, certificate := range bundle {
		if !bytes.Contains(decoded.Enrolment[0].Data, certificate.Raw) {
			t.Errorf("certificate %d is not enrolled", i+1)
		}
	}
}
