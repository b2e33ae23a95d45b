// Package backupfile is the file of a backup. It has three parts:
//
//	a line     a "keelson-backup" document, in the clear: see [Header]
//	age        encrypted to the recovery key: gzip of a line of JSON, which package backup defines, and then etcd's snapshot
//	64 bytes   r and s of the node authority's ECDSA signature, over SHA-256 of all before
//
// So a backup can be checked with no secret, and the recovery key can stay offline until a restore.
package backupfile

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/big"
	"time"

	"filippo.io/age"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/storage/escrow"
)

// Limits on the header, on the line within, and on the snapshot.
const maxHeader, maxContents, maxSnapshot = 64 << 10, 32 << 20, 10 << 30

const signatureSize = 64

// A Header is what anybody may know of a backup.
type Header struct {
	Cluster string `json:"cluster"`
	// ID tells clusters of one name apart. A restore keeps it.
	ID string `json:"id"`
	// Epoch tells clusters of one ID apart. Each restore and each recovery begins one.
	Epoch   string          `json:"epoch,omitempty"`
	Node    string          `json:"node"`
	Time    time.Time       `json:"time"`
	Release release.Release `json:"release"`
	// Revision is one of etcd's that the snapshot has reached. Step is that of the roots' rotations.
	Revision int64      `json:"revision"`
	Step     int64      `json:"step"`
	Owner    seed.Owner `json:"owner"`
	// Examined says that the snapshot was found sound as a database.
	Examined bool `json:"examined,omitempty"`
	// Kept is a word for why the backup is kept until somebody deletes it. A scheduled one has none.
	Kept string `json:"kept,omitempty"`
	// Raw says why no restore can take it. In place of a snapshot it then has a tar archive of etcd's files.
	Raw string `json:"raw,omitempty"`
	// CAs are the node API's, and Signer the one of them that has signed. Both are PEM.
	CAs    []byte `json:"authorities"`
	Signer []byte `json:"signer"`
}

var format = atomicfile.Format[Header]{Name: "keelson-backup", Version: 1}

// Errors for a file that is refused.
var (
	ErrDamaged  = errors.New("the backup is truncated or has been altered")
	ErrWrongKey = errors.New("the backup is encrypted to another recovery key")
)

// Restorable returns why no restore can take the backup, or nil.
func (h Header) Restorable() error {
	if h.Raw == "" {
		return nil
	}
	return fmt.Errorf("it holds etcd's files as they were found, and cannot be restored (%s)", h.Raw)
}

// Write writes a backup. It returns a second key that opens it, for reading it back.
func Write(out io.Writer, h Header, signer *pki.CA, contents []byte, snapshot io.Reader) (age.Identity, error) {
	h.CAs, h.Signer = signer.Bundle(), pki.CertificatesPEM(signer.Certificate)
	line, err := format.Encode(h)
	if err != nil {
		return nil, err
	}
	owner, err := escrow.Recipient(h.Owner.RecoveryEncryption)
	if err != nil {
		return nil, err
	}
	own, err := age.GenerateX25519Identity()
	if err != nil {
		return nil, err
	}
	hash := sha256.New()
	signed := io.MultiWriter(out, hash)
	if _, err := signed.Write(append(line, '\n')); err != nil {
		return nil, err
	}
	sealed, err := age.Encrypt(signed, owner, own.Recipient())
	if err != nil {
		return nil, err
	}
	packed, _ := gzip.NewWriterLevel(sealed, gzip.BestSpeed) // the level is valid
	plain := io.MultiReader(bytes.NewReader(contents), bytes.NewReader([]byte("\n")), snapshot)
	if _, err := io.Copy(packed, plain); err != nil {
		return nil, err
	}
	if err := packed.Close(); err != nil {
		return nil, err
	}
	if err := sealed.Close(); err != nil {
		return nil, err
	}
	r, s, err := ecdsa.Sign(rand.Reader, signer.Key, hash.Sum(nil))
	if err == nil {
		_, err = out.Write(
			append(r.FillBytes(make([]byte, signatureSize/2)), s.FillBytes(make([]byte, signatureSize/2))...),
		)
	}
	return own, err
}

// A Reader reads one backup, once. Nothing from it is to be believed until Verify or Open has returned no error.
type Reader struct {
	Header
	// Signer is the header's.
	Signer *x509.Certificate

	signed *trailed
	body   *bufio.Reader
}

// NewReader reads the header.
func NewReader(in io.Reader) (*Reader, error) {
	r := &Reader{signed: newTrailed(in, signatureSize)}
	r.body = bufio.NewReaderSize(r.signed, maxHeader)
	line, err := r.body.ReadSlice('\n')
	if !bytes.HasPrefix(line, []byte(`{"format":"`+format.Name+`"`)) {
		return nil, errors.New("it is not a Keelson backup")
	} else if err != nil {
		return nil, ErrDamaged
	}
	if r.Header, err = format.Decode(line); err != nil {
		return nil, err
	}
	signer, err := pki.Trust(r.Header.Signer)
	if err != nil {
		return nil, ErrDamaged
	}
	r.Signer = signer.Certificate
	return r, nil
}

// Verify reads the rest, and checks the signature. Whether the signer is to be trusted is the caller's to decide.
func (r *Reader) Verify() error {
	if _, err := io.Copy(io.Discard, r.body); err != nil {
		return err
	}
	key, err := pki.ParsePublicKey(r.Signer.RawSubjectPublicKeyInfo)
	sum, signature := r.signed.end()
	if err != nil ||
		!ecdsa.Verify(
			key,
			sum,
			new(big.Int).SetBytes(signature[:signatureSize/2]),
			new(big.Int).SetBytes(signature[signatureSize/2:]),
		) {
		return ErrDamaged
	}
	return nil
}

// Open is Verify, which also returns the contents and writes the snapshot out.
func (r *Reader) Open(key age.Identity, snapshot io.Writer) ([]byte, error) {
	contents, err := r.unpack(key, snapshot)
	if _, full := errors.AsType[*fs.PathError](err); full {
		return nil, err
	}
	if _, wrong := errors.AsType[*age.NoIdentityMatchError](err); wrong {
		err = ErrWrongKey
	} else if err != nil {
		err = fmt.Errorf("the backup does not open: %w", err)
	}
	if err := r.Verify(); err != nil { // damage explains any other failure
		return nil, err
	}
	if err != nil {
		return nil, err
	}
	return contents, nil
}

func (r *Reader) unpack(key age.Identity, snapshot io.Writer) ([]byte, error) {
	packed, err := age.Decrypt(r.body, key)
	if err != nil {
		return nil, err
	}
	unpacked, err := gzip.NewReader(packed)
	if err != nil {
		return nil, err
	}
	limited := &io.LimitedReader{R: unpacked, N: maxContents}
	plain := bufio.NewReader(limited)
	contents, err := plain.ReadBytes('\n')
	if err != nil {
		return nil, err
	}
	// etcd ends a snapshot with its SHA-256.
	limited.N = maxSnapshot
	data := newTrailed(io.TeeReader(plain, snapshot), sha256.Size)
	if _, err := io.Copy(io.Discard, data); err != nil {
		return nil, err
	}
	if sum, trailer := data.end(); !bytes.Equal(sum, trailer) {
		return nil, errors.New("etcd's snapshot in it is not whole")
	}
	return contents, nil
}

// Unlock returns the key of one backup alone, which a node can be given where the recovery key must not.
func Unlock(in io.Reader, key age.Identity) ([]byte, error) {
	r, err := NewReader(in)
	if err != nil {
		return nil, err
	}
	header, err := age.ExtractHeader(r.body)
	if err != nil {
		return nil, err
	}
	return age.DecryptHeader(header, key)
}
