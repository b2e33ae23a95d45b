// Package backupfile reads, writes and names the file of a backup's state. Package backupset adds the volumes.
// The file has three parts:
//
//	a line     a "keelson-backup" document, in the clear: see [Header]
//	age        encrypted to the recovery key, and gzipped inside that: a line of JSON, which package backup defines,
//	           and then etcd's snapshot
//	64 bytes   r and s of the node CA's ECDSA signature, over the SHA-256 of all that comes before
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
	"strings"
	"time"

	"filippo.io/age"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/storage/escrow"
)

const (
	// These limit the header, the encrypted line of JSON, and the snapshot.
	maxHeader   = 64 << 10
	maxContents = 32 << 20
	maxSnapshot = 10 << 30

	signatureSize = 64
)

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
	// Revision is an etcd revision that the snapshot has reached. Step is how far the rotations of the CAs had come.
	Revision int64      `json:"revision"`
	Step     int64      `json:"step"`
	Owner    seed.Owner `json:"owner"`
	// Examined says that the snapshot has passed the database's consistency check.
	Examined bool `json:"examined,omitempty"`
	// Kept is a word for why the backup is kept until somebody deletes it. A scheduled one has none.
	Kept string `json:"kept,omitempty"`
	// Raw, if set, says why it cannot be restored. In place of a snapshot it then holds a tar archive of etcd's files.
	Raw string `json:"raw,omitempty"`
	// CAs are the node API's, and Signer the one of them that has signed. Both are PEM.
	CAs    []byte `json:"authorities"`
	Signer []byte `json:"signer"`
}

var format = atomicfile.Format[Header]{Name: "keelson-backup", Version: 1}

// These errors say why a file is refused.
var (
	ErrDamaged  = errors.New("the backup is truncated or has been altered")
	ErrWrongKey = errors.New("the backup is encrypted to another recovery key")
)

// Restorable returns why the backup cannot be restored, or nil if it can.
func (h Header) Restorable() error {
	if h.Raw == "" {
		return nil
	}
	return fmt.Errorf("it holds etcd's files as they were found, and cannot be restored (%s)", h.Raw)
}

// Write writes a backup, encrypted to the recovery key in the header. It returns a second key that opens it, with which
// the caller can read it back. The contents must be one line.
func Write(out io.Writer, h Header, signer *pki.CA, contents []byte, snapshot io.Reader) (age.Identity, error) {
	h.CAs = signer.Bundle()
	h.Signer = pki.CertificatesPEM(signer.Certificate)
	line, err := format.Encode(h)
	if err != nil {
		return nil, err
	}
	owner, err := escrow.Recipient(h.Owner.RecoveryEncryption)
	if err != nil {
		return nil, err
	}
	secondKey, err := age.GenerateX25519Identity()
	if err != nil {
		return nil, err
	}
	hash := sha256.New()
	signed := io.MultiWriter(out, hash)
	if _, err := signed.Write(append(line, '\n')); err != nil {
		return nil, err
	}
	body := io.MultiReader(bytes.NewReader(contents), strings.NewReader("\n"), snapshot)
	if err := pack(signed, body, owner, secondKey.Recipient()); err != nil {
		return nil, err
	}
	if err := writeSignature(out, signer.Key, hash.Sum(nil)); err != nil {
		return nil, err
	}
	return secondKey, nil
}

// pack compresses and encrypts a backup's body.
func pack(out io.Writer, body io.Reader, recipients ...age.Recipient) error {
	encrypted, err := age.Encrypt(out, recipients...)
	if err != nil {
		return err
	}
	compressed, _ := gzip.NewWriterLevel(encrypted, gzip.BestSpeed) // the level is valid
	if _, err := io.Copy(compressed, body); err != nil {
		return err
	}
	if err := compressed.Close(); err != nil {
		return err
	}
	return encrypted.Close()
}

func writeSignature(out io.Writer, key *ecdsa.PrivateKey, sum []byte) error {
	r, s, err := ecdsa.Sign(rand.Reader, key, sum)
	if err != nil {
		return err
	}
	signature := make([]byte, signatureSize)
	r.FillBytes(signature[:signatureSize/2])
	s.FillBytes(signature[signatureSize/2:])
	_, err = out.Write(signature)
	return err
}

// A Reader reads one backup, once. Nothing from it is to be believed until Verify or Open has returned no error.
type Reader struct {
	Header
	// Signer is the parsed certificate of the CA that the header names as its signer.
	Signer *x509.Certificate

	signed *trailerReader
	body   *bufio.Reader
}

// NewReader reads a backup's header, and leaves the rest for [Reader.Verify] or [Reader.Open].
func NewReader(in io.Reader) (*Reader, error) {
	r := &Reader{signed: newTrailerReader(in, signatureSize)}
	r.body = bufio.NewReaderSize(r.signed, maxHeader)
	line, err := r.body.ReadSlice('\n')
	if !bytes.HasPrefix(line, []byte(`{"format":"`+format.Name+`"`)) {
		return nil, errors.New("it is not a Keelson backup")
	}
	if err != nil {
		return nil, ErrDamaged
	}
	r.Header, err = format.Decode(line)
	if err != nil {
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
	if err != nil {
		return ErrDamaged
	}
	sum, signature := r.signed.end()
	sigR := new(big.Int).SetBytes(signature[:signatureSize/2])
	sigS := new(big.Int).SetBytes(signature[signatureSize/2:])
	if !ecdsa.Verify(key, sum, sigR, sigS) {
		return ErrDamaged
	}
	return nil
}

// Open decrypts the backup and verifies it. It writes the snapshot out, and returns the line of contents.
func (r *Reader) Open(key age.Identity, snapshot io.Writer) ([]byte, error) {
	contents, unpackErr := r.unpack(key, snapshot)
	if _, isFileError := errors.AsType[*fs.PathError](unpackErr); isFileError { // such as a full disk
		return nil, unpackErr
	}
	if err := r.Verify(); err != nil { // damage explains any other failure
		return nil, err
	}
	if _, wrongKey := errors.AsType[*age.NoIdentityMatchError](unpackErr); wrongKey {
		return nil, ErrWrongKey
	}
	if unpackErr != nil {
		return nil, fmt.Errorf("the backup does not open: %w", unpackErr)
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
	data := newTrailerReader(io.TeeReader(plain, snapshot), sha256.Size)
	if _, err := io.Copy(io.Discard, data); err != nil {
		return nil, err
	}
	if sum, trailer := data.end(); !bytes.Equal(sum, trailer) {
		return nil, errors.New("etcd's snapshot in it is not whole")
	}
	return contents, nil
}

// Unlock returns the key that opens this one backup. A node is given that, since it must never learn the recovery key.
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
