// Package update reads and writes update files. One is a tar archive of, in this order:
//
//	update.json  a "keelson-update" document: the [Header]
//	update.sig   only once it is signed: RSA PKCS #1 v1.5 over the SHA-256 of "keelson-update\n" and update.json
//	kernel.efi   the kernel image, which names the root's hash
//	slot.img     the root and its hash tree
package update

import (
	"archive/tar"
	"bytes"
	"crypto"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"io"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/image/signing"
	"github.com/keelson-os/keelson/image/uki"
	"github.com/keelson-os/keelson/storage/slot"
	"github.com/keelson-os/keelson/storage/verity"
)

const (
	headerName    = "update.json"
	signatureName = "update.sig"
	kernelName    = "kernel.efi"
	slotName      = "slot.img"

	maxHeader = 64 << 10
	// MaxKernel is the size of the largest kernel image.
	MaxKernel = 128 << 20
)

// Header says what an update is.
type Header struct {
	release.Release
	Architecture string `json:"architecture"`
	// SHA256 holds the hashes of kernel.efi and slot.img.
	SHA256 map[string]string `json:"sha256"`
}

var format = atomicfile.Format[Header]{Name: "keelson-update", Version: 1}

func digest(header []byte) []byte {
	sum := sha256.Sum256(append([]byte(format.Name+"\n"), header...))
	return sum[:]
}

func hashOf(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// Write writes an update. With a key it signs both the kernel image and the whole.
func Write(out io.Writer, h Header, kernel, root []byte, key *signing.Key) (err error) {
	if key != nil {
		if kernel, err = key.Sign(kernel); err != nil {
			return err
		}
	}
	h.SHA256 = map[string]string{kernelName: hashOf(kernel), slotName: hashOf(root)}
	members := map[string][]byte{kernelName: kernel, slotName: root}
	if members[headerName], err = format.Encode(h); err == nil && key != nil {
		members[signatureName], err = rsa.SignPKCS1v15(nil, key.PrivateKey, crypto.SHA256, digest(members[headerName]))
	}
	w := tar.NewWriter(out)
	for _, name := range []string{headerName, signatureName, kernelName, slotName} {
		if data, present := members[name]; err == nil && present {
			if err = w.WriteHeader(
				&tar.Header{Name: name, Mode: 0o644, Size: int64(len(data)), ModTime: h.Built},
			); err == nil {
				_, err = w.Write(data)
			}
		}
	}
	return errors.Join(err, w.Close())
}

// A Reader has read an update as far as its root.
type Reader struct {
	Header
	Kernel []byte
	Root   verity.Root

	header, signature []byte
	archive           *tar.Reader
}

// Is reports whether a file begins as an update does, whatever follows.
func Is(in io.Reader) bool {
	archive := tar.NewReader(in)
	member, err := archive.Next()
	if err != nil || member.Name != headerName {
		return false
	}
	header, err := io.ReadAll(io.LimitReader(archive, maxHeader))
	if err != nil {
		return false
	}
	_, err = format.Decode(header)
	return err == nil
}

// Open reads an update's beginning, and checks that its parts agree. Who made it is for [Reader.Verify].
func Open(in io.Reader) (*Reader, error) {
	r := &Reader{archive: tar.NewReader(in)}
	member, err := r.archive.Next()
	if err != nil || member.Name != headerName {
		return nil, errors.New("the file is not a Keelson update")
	}
	if r.header, member, err = r.take(member, maxHeader); err != nil {
		return nil, err
	}
	if r.Header, err = format.Decode(r.header); err == nil && member.Name == signatureName {
		r.signature, member, err = r.take(member, maxHeader)
	}
	if err == nil {
		r.Kernel, member, err = r.take(member, MaxKernel)
	}
	if err != nil {
		return nil, err
	}
	if hashOf(r.Kernel) != r.SHA256[kernelName] {
		return nil, errors.New("the update has been altered: its kernel image does not match its hash")
	}
	inside, root, err := uki.Describe(bytes.NewReader(r.Kernel))
	switch r.Root = root; {
	case err != nil:
		return nil, err
	case !bytes.Equal(inside.OSRelease(), r.OSRelease()), member.Name != slotName, member.Size != root.Size():
		return nil, errors.New("the update has been altered: its parts do not belong together")
	case member.Size > slot.MaxRoot:
		return nil, fmt.Errorf("the update's root has %d MiB, and the limit is %d", member.Size>>20, slot.MaxRoot>>20)
	}
	return r, nil
}

// take returns a member's content, and the next member.
func (r *Reader) take(member *tar.Header, limit int64) ([]byte, *tar.Header, error) {
	if member.Size > limit {
		return nil, nil, fmt.Errorf(
			"the update's %.40q has %d bytes, and the limit is %d",
			member.Name,
			member.Size,
			limit,
		)
	}
	data := make([]byte, member.Size)
	_, err := io.ReadFull(r.archive, data)
	if err == nil {
		member, err = r.archive.Next()
	}
	return data, member, explain(err)
}

func explain(err error) error {
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the update is truncated; copy it again")
	case errors.Is(err, tar.ErrHeader):
		return errors.New("the update has been altered: its archive is damaged")
	}
	return err
}

// Signed reports whether the update has a signature, whoever's.
func (r *Reader) Signed() bool { return r.signature != nil }

// Verify reports whether a key, in PKIX DER, signed the update.
func (r *Reader) Verify(key []byte) error {
	parsed, _ := x509.ParsePKIXPublicKey(key) // an error leaves no key
	public, ok := parsed.(*rsa.PublicKey)
	switch {
	case !ok:
		return errors.New("the cluster's image key is not an RSA key")
	case !r.Signed():
		return errors.New(`the update is not signed; sign it with "keelson sign", in the home that has the image key`)
	case rsa.VerifyPKCS1v15(public, crypto.SHA256, digest(r.header), r.signature) != nil:
		return errors.New("the update has been altered, or was signed by another key than the cluster's image key")
	}
	return nil
}

// CopyRoot reads the rest. What it has written is the root only if it returns nil.
func (r *Reader) CopyRoot(out io.Writer) error {
	hash := sha256.New()
	if _, err := io.CopyBuffer(io.MultiWriter(out, hash), r.archive, make([]byte, 1<<20)); err != nil {
		return explain(err)
	}
	if fmt.Sprintf("%x", hash.Sum(nil)) != r.SHA256[slotName] {
		return errors.New("the update has been altered: its root does not match its hash")
	}
	return nil
}

// Sign reads the rest, and writes the update with the key's signatures.
func (r *Reader) Sign(out io.Writer, key signing.Key) error {
	root := bytes.NewBuffer(make([]byte, 0, r.Root.Size()))
	if err := r.CopyRoot(root); err != nil {
		return err
	}
	return Write(out, r.Header, r.Kernel, root.Bytes(), &key)
}
