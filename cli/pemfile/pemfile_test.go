package pemfile_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/cli/pemfile"
	"github.com/keelson-os/keelson/image/imagetest"
)

type sample struct {
	issued                       pki.Certificate
	key, certificate, root, sec1 string
}

func block(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func keyOn(t testing.TB, curve elliptic.Curve) string {
	key, err := ecdsa.GenerateKey(curve, rand.Reader)
	imagetest.Must(t, err)
	text, err := pki.KeyPEM(key)
	imagetest.Must(t, err)
	return string(text)
}

func newSample(t testing.TB) sample {
	root, err := pki.NewCA("root")
	imagetest.Must(t, err)
	issued, err := root.Issue(pki.Request{Name: "issued"})
	imagetest.Must(t, err)
	issued.Chain = root.Trusted
	key, err := pki.KeyPEM(issued.Key)
	imagetest.Must(t, err)
	sec1, err := x509.MarshalECPrivateKey(issued.Key)
	imagetest.Must(t, err)
	return sample{
		issued:      issued,
		key:         string(key),
		certificate: block("CERTIFICATE", issued.Certificate.Raw),
		root:        string(root.Bundle()),
		sec1:        block("EC PARAMETERS", []byte("\x06\x08*\x86H\xce=\x03\x01\x07")) + block("EC PRIVATE KEY", sec1),
	}
}

func readChain(text string) (*ecdsa.PrivateKey, []*x509.Certificate, error) {
	f, err := pemfile.Parse("file", []byte(text))
	if err != nil {
		return nil, nil, err
	}
	key, err := f.P256Key()
	if err != nil {
		return nil, nil, err
	}
	chain, err := f.ChainOf(key)
	return key, chain, err
}

func TestAKeyAndItsChainAreFoundHoweverTheyWerePutTogether(t *testing.T) {
	s := newSample(t)
	whole := s.certificate + s.root + s.key
	for name, text := range map[string]string{
		"the key last":           whole,
		"backwards":              s.key + s.root + s.certificate,
		"from openssl ecparam":   s.sec1 + s.certificate + s.root,
		"with text around":       "subject=CN=a\n" + s.certificate + "Bag Attributes\n" + s.root + s.key + "Regards",
		"with CRLF":              strings.ReplaceAll(whole, "\n", "\r\n"),
		"with CR":                strings.ReplaceAll(whole, "\n", "\r"),
		"indented":               "  " + strings.ReplaceAll(whole, "\n", "\n  "),
		"with no last line ends": strings.TrimSpace(s.certificate) + strings.TrimSpace(s.root) + s.key,
		"each with a BOM":        s.certificate + "\ufeff" + s.root + "\ufeff" + s.key,
		"twice":                  whole + whole,
		"beside the request":     block("CERTIFICATE REQUEST", []byte("request")) + whole,
	} {
		key, chain, err := readChain(text)
		want := append([]*x509.Certificate{s.issued.Certificate}, s.issued.Chain...)
		if err != nil || !key.Equal(s.issued.Key) || !slices.EqualFunc(chain, want, (*x509.Certificate).Equal) {
			t.Errorf("%s: it found %d certificates: %v", name, len(chain), err)
		}
	}
}

func TestWhatCannotWorkIsRefusedWithItsCause(t *testing.T) {
	s := newSample(t)
	_, headless, _ := strings.Cut(s.root, "\n")
	legacy := &pem.Block{Type: "EC PRIVATE KEY", Headers: map[string]string{"Proc-Type": "4,ENCRYPTED"}}
	legacy.Bytes = []byte("x")
	for _, c := range []struct{ text, cause string }{
		{block("ENCRYPTED PRIVATE KEY", []byte("x")) + s.certificate, "an encrypted key"},
		{string(pem.EncodeToMemory(legacy)) + s.certificate, "an encrypted key"},
		{keyOn(t, elliptic.P384()), "on the curve P-384"},
		{keyOn(t, elliptic.P256()) + s.certificate, "the certificate of another key"},
		{keyOn(t, elliptic.P256()) + s.key, "2 private keys"},
		{s.key, "no certificate, only a private key"},
		{s.key + block("CERTIFICATE REQUEST", []byte("x")), `a block of the type "CERTIFICATE REQUEST"`},
		{string(s.issued.Certificate.Raw), "only a certificate in DER"},
		{string(s.issued.Certificate.Raw[:100]), "is in DER, and is damaged"},
		{s.key + s.certificate + s.root[:200], "has no END line"},
		{s.key + s.certificate + headless, "no BEGIN line"},
		{s.key + strings.Replace(s.certificate, "MII", "M*I", 1), "line 6: the PEM block is damaged"},
		{s.key + block("CERTIFICATE", []byte("x")), "the CERTIFICATE cannot be read"},
		{strings.Join(strings.Split(s.key, ""), "\x00"), "UTF-16 with no byte-order mark"},
		{"ecdsa-sha2-nistp256 AAAA", "an SSH key"},
		{"\n", "is empty"},
	} {
		if _, _, err := readChain(c.text); err == nil || !strings.Contains(err.Error(), c.cause) {
			t.Errorf("want %q, got: %v", c.cause, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	s := newSample(f)
	for _, seed := range []string{s.key + s.certificate + s.root, s.sec1, string(s.issued.Certificate.Raw)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if key, chain, err := readChain(text); err == nil && !key.PublicKey.Equal(chain[0].PublicKey) {
			t.Error("the chain begins with the certificate of another key")
		}
	})
}
