// Package update reads and writes update files. An update is a tar archive of, in this order:
//
//	update.json  a "keelson-update" document: the [Header]
//	update.sig   only once it is signed: RSA PKCS #1 v1.5 over the SHA-256 of "keelson-update\n" and update.json
//	kernel.efi   the kernel image, which names the root's hash and carries the boot loader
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
	"time"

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

// Write writes an update. With a key, it signs the kernel image, the boot loader in that, and the whole.
func Write(out io.Writer, h Header, kernel, root []byte, key *signing.Key) error {
	if key != nil {
		signed, err := uki.Sign(kernel, *key)
		if err != nil {
			return err
		}
		kernel = signed
	}
	h.SHA256 = map[string]string{kernelName: hashOf(kernel), slotName: hashOf(root)}
	header, err := format.Encode(h)
	if err != nil {
		return err
	}
	members := []member{{headerName, header}}
	if key != nil {
		signature, err := rsa.SignPKCS1v15(nil, key.PrivateKey, crypto.SHA256, digest(header))
		if err != nil {
			return err
		}
		members = append(members, member{signatureName, signature})
	}
	members = append(members, member{kernelName, kernel}, member{slotName, root})
	return writeArchive(out, members, h.Built)
}

type member struct {
	name string
	data []byte
}

func writeArchive(out io.Writer, members []member, modified time.Time) error {
	w := tar.NewWriter(out)
	for _, m := range members {
		header := &tar.Header{Name: m.name, Mode: 0o644, Size: int64(len(m.data)), ModTime: modified}
		if err := w.WriteHeader(header); err != nil {
			return err
		}
		if _, err := w.Write(m.data); err != nil {
			return err
		}
	}
	return w.Close()
}

// A Reader has read an update as far as its root.
type Reader struct {
	Header
	Kernel []byte
	Root   verity.Root
	// Arguments are those that were added to the kernel image.
	Arguments []string

	header, signature []byte
	archive           *tar.Reader
	// next is the member whose content the archive is at.
	next *tar.Header
}

// Is reports whether a file begins as an update does, whatever follows.
func Is(in io.Reader) bool {
	archive := tar.NewReader(in)
	first, err := archive.Next()
	if err != nil || first.Name != headerName {
		return false
	}
	header, err := io.ReadAll(io.LimitReader(archive, maxHeader))
	if err != nil {
		return false
	}
	_, err = format.Decode(header)
	return err == nil
}

// Open reads an update up to its root, and checks that its parts agree. [Reader.Verify] checks who made it.
func Open(in io.Reader) (*Reader, error) {
	archive := tar.NewReader(in)
	first, err := archive.Next()
	if err != nil || first.Name != headerName {
		return nil, errors.New("the file is not a Keelson update")
	}
	r := &Reader{archive: archive, next: first}
	if err := r.readUpToRoot(); err != nil {
		return nil, err
	}
	if hashOf(r.Kernel) != r.SHA256[kernelName] {
		return nil, errors.New("the update has been altered: its kernel image does not match its hash")
	}
	inside, root, err := uki.Describe(bytes.NewReader(r.Kernel))
	if err != nil {
		return nil, err
	}
	if !bytes.Equal(inside.OSRelease(), r.OSRelease()) || r.next.Name != slotName || r.next.Size != root.Size() {
		return nil, errors.New("the update has been altered: its parts do not belong together")
	}
	if r.next.Size > slot.MaxRoot {
		return nil, fmt.Errorf("the update's root has %d MiB, and the limit is %d", r.next.Size>>20, slot.MaxRoot>>20)
	}
	r.Root = root
	r.Arguments, err = uki.Arguments(bytes.NewReader(r.Kernel))
	if err != nil {
		return nil, err
	}
	return r, nil
}

// SetArguments replaces the kernel arguments that were added, for [Reader.Sign].
func (r *Reader) SetArguments(arguments []string) error {
	kernel, err := uki.WithArguments(r.Kernel, arguments)
	if err != nil {
		return err
	}
	r.Kernel, r.Arguments = kernel, arguments
	return nil
}

func (r *Reader) readUpToRoot() (err error) {
	r.header, err = r.readMember(maxHeader)
	if err != nil {
		return err
	}
	r.Header, err = format.Decode(r.header)
	if err != nil {
		return err
	}
	if r.next.Name == signatureName {
		r.signature, err = r.readMember(maxHeader)
		if err != nil {
			return err
		}
	}
	r.Kernel, err = r.readMember(MaxKernel)
	return err
}

// readMember returns the content of the next member, and moves on to the one after it, which must exist.
func (r *Reader) readMember(limit int64) ([]byte, error) {
	if r.next.Size > limit {
		return nil, fmt.Errorf("the update's %.40q has %d bytes, and the limit is %d", r.next.Name, r.next.Size, limit)
	}
	data := make([]byte, r.next.Size)
	if _, err := io.ReadFull(r.archive, data); err != nil {
		return nil, explain(err)
	}
	next, err := r.archive.Next()
	if err != nil {
		return nil, explain(err)
	}
	r.next = next
	return data, nil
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

// Signed reports whether the update has a signature, whoever made it.
func (r *Reader) Signed() bool { return r.signature != nil }

// Verify returns an error unless a key, in PKIX DER, has signed the update.
func (r *Reader) Verify(key []byte) error {
	parsed, _ := x509.ParsePKIXPublicKey(key) // After an error there is no key.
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

// CopyRoot reads the rest of the update. What it has written may be trusted only if it returns nil.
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
