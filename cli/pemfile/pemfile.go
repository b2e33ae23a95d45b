// Package pemfile reads the certificates and keys in a file that a user hands over.
//
// A file holds any number of PEM blocks, in any order and with any text around them, or else one
// object in DER. A damaged block is an error, since passing over it would change what the file means.
package pemfile

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/textfile"
)

// A File is what one file holds. The errors of its methods name the file, and say what it holds instead.
type File struct {
	name         string
	inDER        bool
	certificates []*x509.Certificate
	private      []crypto.Signer
	public       []crypto.PublicKey
	// unusable describes the blocks that are none of those.
	unusable []string
}

const begin, end = "-----BEGIN ", "-----END "

// Read parses the file at path. A missing one is an [os.ErrNotExist].
func Read(path string) (*File, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return Parse(path, text)
}

// Parse takes what [textfile.Decode] returned for the named file.
func Parse(name string, text []byte) (*File, error) {
	f := &File{name: name}
	if f.addDER(text) {
		return f, nil
	}
	// Each boundary gets a line of its own, for blocks that are indented or that were joined with cat.
	lines := strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ").Replace(string(text))
	pieces := strings.Split(lines, begin)
	if len(pieces) == 1 {
		return nil, fmt.Errorf("%s %s", name, whyNotPEM(text))
	}
	if strings.Count(lines, end) >= len(pieces) {
		return nil, fmt.Errorf("%s has a PEM block with no BEGIN line; was all of it copied?", name)
	}
	line := 1 + strings.Count(pieces[0], "\n")
	for _, piece := range pieces[1:] {
		if err := f.addPEM(begin + strings.Replace(piece, end, "\n"+end, 1)); err != nil {
			return nil, fmt.Errorf("%s, line %d: %w", name, line, err)
		}
		line += strings.Count(piece, "\n")
	}
	return f, nil
}

func whyNotPEM(text []byte) string {
	text = bytes.TrimSpace(text)
	switch {
	case len(text) == 0:
		return "is empty"
	case bytes.HasPrefix(text, []byte("ssh-")), bytes.HasPrefix(text, []byte("ecdsa-sha2-")):
		return "is an SSH key, and not in PEM"
	case bytes.HasPrefix(text, []byte("0\x81")), bytes.HasPrefix(text, []byte("0\x82")):
		return "is in DER, and is damaged, encrypted, or a bundle such as PKCS #12; convert it to PEM with openssl"
	case bytes.Contains(text, []byte("B\x00E\x00G\x00I\x00N")):
		return "is in UTF-16 with no byte-order mark; save it as UTF-8"
	default:
		return `is not in PEM: it has no line that starts with "` + begin + `"`
	}
}

// addDER reports whether the whole file is one certificate or key.
func (f *File) addDER(der []byte) bool {
	for _, kind := range []string{"CERTIFICATE", "PRIVATE KEY", "RSA PRIVATE KEY", "EC PRIVATE KEY", "PUBLIC KEY"} {
		if f.add(kind, der) == nil {
			f.inDER = true
			break
		}
	}
	return f.inDER
}

func (f *File) addPEM(text string) error {
	block, _ := pem.Decode([]byte(text))
	switch {
	case block == nil && !strings.Contains(text, end):
		return errors.New("the PEM block has no END line; was all of it copied?")
	case block == nil:
		return errors.New("the PEM block is damaged; copy it again, with its line breaks")
	case block.Type == "ENCRYPTED PRIVATE KEY", strings.Contains(block.Headers["Proc-Type"], "ENCRYPTED"):
		f.unusable = append(f.unusable, `an encrypted key, which "openssl pkey -in FILE" decrypts`)
		return nil
	}
	if err := f.add(block.Type, block.Bytes); err != nil {
		return fmt.Errorf("the %s cannot be read: %w", block.Type, err)
	}
	return nil
}

func (f *File) add(kind string, der []byte) error {
	switch kind {
	case "CERTIFICATE", "X509 CERTIFICATE", "TRUSTED CERTIFICATE":
		certificate, err := x509.ParseCertificate(der)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(f.certificates, certificate.Equal) {
			f.certificates = append(f.certificates, certificate)
		}
		return nil
	case "PRIVATE KEY":
		return f.addPrivate(x509.ParsePKCS8PrivateKey(der))
	case "RSA PRIVATE KEY":
		return f.addPrivate(x509.ParsePKCS1PrivateKey(der))
	case "EC PRIVATE KEY":
		return f.addPrivate(x509.ParseECPrivateKey(der))
	case "PUBLIC KEY":
		return f.addPublic(x509.ParsePKIXPublicKey(der))
	case "RSA PUBLIC KEY":
		return f.addPublic(x509.ParsePKCS1PublicKey(der))
	case "EC PARAMETERS": // openssl writes it before a key, which names its curve itself
		return nil
	default:
		f.unusable = append(f.unusable, fmt.Sprintf("a block of the type %.40q", kind))
		return nil
	}
}

// addPrivate takes a parser's results.
func (f *File) addPrivate(key crypto.PrivateKey, err error) error {
	if err != nil {
		return err
	}
	signer, ok := key.(crypto.Signer)
	if !ok {
		return errors.New("it is not a key that signs")
	}
	isSame := func(other crypto.Signer) bool { return same(signer.Public(), other.Public()) }
	if !slices.ContainsFunc(f.private, isSame) {
		f.private = append(f.private, signer)
	}
	return nil
}

// addPublic takes a parser's results.
func (f *File) addPublic(key crypto.PublicKey, err error) error {
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(f.public, func(other crypto.PublicKey) bool { return same(key, other) }) {
		f.public = append(f.public, key)
	}
	return nil
}

func same(a, b crypto.PublicKey) bool {
	key, ok := a.(interface{ Equal(crypto.PublicKey) bool })
	return ok && key.Equal(b)
}
