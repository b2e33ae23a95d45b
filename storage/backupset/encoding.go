package backupset

import (
	"bufio"
	"bytes"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/packs"
)

// A stored manifest has three parts:
//
//	a line     a "keelson-backup-volumes" document: see [head]
//	48 bytes   for each pack of each volume: its serial, its SHA-256 and its size, with the numbers big-endian
//	the rest   the node CA's ECDSA signature in ASN.1, over the SHA-256 of all that comes before
const (
	packRecordSize = 8 + sha256.Size + 8
	maxSignature   = 128

	// MaxVolumes and MaxPacks are the most that one backup may have.
	MaxVolumes = 10_000
	MaxPacks   = 4 << 20
	maxHead    = 32 << 20
)

// A head is a manifest without its lists of packs.
type head struct {
	// State and StateSum are the name and the SHA-256 of the state that the volumes belong to.
	State    string `json:"state"`
	StateSum []byte `json:"stateSum"`
	// Signer is the CA that signed the state, in DER. With it, pruning notices damage without reading the state.
	Signer  []byte       `json:"signer"`
	Volumes []headVolume `json:"volumes"`
	Sealed  []byte       `json:"sealed"`
}

type headVolume struct {
	Name     string `json:"name"`
	Captured bool   `json:"captured"`
	Group    string `json:"group,omitempty"`
	Overran  bool   `json:"overran,omitempty"`
	Packs    int    `json:"packs"`
	// PackBytes lets a listing tell a backup's size from the line alone.
	PackBytes int64  `json:"packBytes"`
	Sealed    []byte `json:"sealed"`
}

var headFormat = atomicfile.Format[head]{Name: "keelson-backup-volumes", Version: 1}

// These errors say why a backup has no usable manifest.
var (
	ErrNoVolumes       = errors.New("the backup holds no volumes")
	ErrDamagedManifest = errors.New("the backup's list of volumes is truncated or has been altered")
	ErrOtherSigner     = errors.New("the CA that signed the backup's state no longer signs")
)

// sealedError stands in for a volume's error while that is sealed.
const sealedError = "it was not captured"

// A stateID is what ties a manifest to its state.
type stateID struct {
	header backupfile.Header
	signer *x509.Certificate
	sum    Sum
}

func (s stateID) lineage() Lineage { return Lineage{ID: s.header.ID, Epoch: s.header.Epoch} }

// identify reads a state's file through, and checks its signature.
func identify(state io.Reader) (stateID, error) {
	hash := sha256.New()
	r, err := backupfile.NewReader(io.TeeReader(state, hash))
	if err != nil {
		return stateID{}, err
	}
	if err := r.Verify(); err != nil {
		return stateID{}, err
	}
	return stateID{header: r.Header, signer: r.Signer, sum: Sum(hash.Sum(nil))}, nil
}

// check returns why a manifest can be neither written nor read.
func (m Manifest) check() error {
	if len(m.Volumes) > MaxVolumes {
		return fmt.Errorf("a backup can hold %d volumes, and not %d", MaxVolumes, len(m.Volumes))
	}
	seen, total := map[string]bool{}, 0
	for _, v := range m.Volumes {
		if err := checkVolumeName(v.Name); err != nil {
			return err
		}
		if seen[v.Name] {
			return fmt.Errorf("volume %s is listed twice", v.Name)
		}
		seen[v.Name] = true
		total += len(v.Packs)
		for _, p := range v.Packs {
			if p.Size <= 0 || p.Size > packs.MaxSize {
				return fmt.Errorf("volume %s has a pack of %d bytes", v.Name, p.Size)
			}
		}
	}
	if total > MaxPacks {
		return fmt.Errorf("a backup can hold %d packs, and not %d", MaxPacks, total)
	}
	return nil
}

// withoutFailedPacks returns a copy in which the volumes that were not captured have no packs.
func (m Manifest) withoutFailedPacks() Manifest {
	m.Volumes = append([]Volume{}, m.Volumes...)
	for i, v := range m.Volumes {
		if !v.Captured() {
			m.Volumes[i].Packs = nil
		}
	}
	return m
}

// encode seals and signs a manifest.
func (m Manifest) encode(state stateID, signer *pki.CA) ([]byte, error) {
	if !signer.Certificate.Equal(state.signer) {
		return nil, ErrOtherSigner
	}
	if err := m.check(); err != nil {
		return nil, err
	}
	h, err := m.head(state)
	if err != nil {
		return nil, err
	}
	line, err := headFormat.Encode(h)
	if err != nil {
		return nil, err
	}
	if len(line) >= maxHead {
		return nil, fmt.Errorf("the list of volumes would take more than %d MiB", maxHead>>20)
	}
	size := len(line) + 1 + maxSignature
	for _, v := range m.Volumes {
		size += len(v.Packs) * packRecordSize
	}
	data := append(append(make([]byte, 0, size), line...), '\n')
	for _, v := range m.Volumes {
		for _, p := range v.Packs {
			data = binary.BigEndian.AppendUint64(data, p.Serial)
			data = append(data, p.Sum[:]...)
			data = binary.BigEndian.AppendUint64(data, uint64(p.Size))
		}
	}
	sum := sha256.Sum256(data)
	signature, err := ecdsa.SignASN1(rand.Reader, signer.Key, sum[:])
	return append(data, signature...), err
}

func (m Manifest) head(state stateID) (h head, err error) {
	recoveryKey := state.header.Owner.RecoveryEncryption
	h = head{State: state.header.Name(), StateSum: state.sum[:], Signer: state.signer.Raw, Sealed: m.sealed}
	if h.Sealed == nil || m.OptedOut != nil {
		h.Sealed, err = seal(manifestSecretsFormat, manifestSecrets{OptedOut: m.OptedOut}, recoveryKey)
		if err != nil {
			return head{}, err
		}
	}
	for _, v := range m.Volumes {
		if v.sealed == nil {
			v.sealed, err = seal(volumeSecretsFormat, volumeSecrets{Details: v.Details, Error: v.Error}, recoveryKey)
			if err != nil {
				return head{}, err
			}
		}
		h.Volumes = append(h.Volumes, headVolume{
			Name:      v.Name,
			Captured:  v.Captured(),
			Group:     v.Group,
			Overran:   v.Overran,
			Packs:     len(v.Packs),
			PackBytes: v.PackBytes(),
			Sealed:    v.sealed,
		})
	}
	return h, nil
}

// readHead reads a manifest's line, and copies it to signed. Nothing in it is verified.
func readHead(r *bufio.Reader, signed io.Writer) (head, error) {
	var line []byte
	for !bytes.HasSuffix(line, []byte("\n")) {
		part, err := r.ReadSlice('\n')
		line = append(line, part...)
		if errors.Is(err, io.EOF) || len(line) > maxHead {
			return head{}, ErrDamagedManifest
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return head{}, err
		}
	}
	if _, err := signed.Write(line); err != nil {
		return head{}, err
	}
	h, err := headFormat.Decode(line)
	if err != nil && !errors.Is(err, atomicfile.ErrNewer) {
		return head{}, ErrDamagedManifest
	}
	return h, err
}

// decode reads a manifest, and checks that the CA which it names has signed it. Whether that is the right one is for
// [head.belongsTo] to say.
func decode(in io.Reader) (Manifest, head, error) {
	r, hash := bufio.NewReader(in), sha256.New()
	h, err := readHead(r, hash)
	if err != nil {
		return Manifest{}, head{}, err
	}
	m, room := Manifest{sealed: h.Sealed}, MaxPacks
	for _, listed := range h.Volumes {
		if listed.Packs < 0 || listed.Packs > room {
			return Manifest{}, head{}, ErrDamagedManifest
		}
		room -= listed.Packs
		v := Volume{Name: listed.Name, Group: listed.Group, Overran: listed.Overran, sealed: listed.Sealed}
		if !listed.Captured {
			v.Error = sealedError
		}
		v.Packs, err = readPacks(r, hash, listed.Packs)
		if err != nil {
			return Manifest{}, head{}, err
		}
		m.Volumes = append(m.Volumes, v)
	}
	signature, err := io.ReadAll(io.LimitReader(r, maxSignature))
	if err != nil {
		return Manifest{}, head{}, err
	}
	if !h.hasSigned(hash.Sum(nil), signature) || m.check() != nil {
		return Manifest{}, head{}, ErrDamagedManifest
	}
	return m, h, nil
}

// readPacks reads a list of packs, and copies it to signed.
func readPacks(r *bufio.Reader, signed io.Writer, count int) ([]packs.Info, error) {
	var all []packs.Info
	for range count {
		record, err := r.Peek(packRecordSize) // Unlike io.ReadFull, it tells the end from a connection that broke.
		if errors.Is(err, io.EOF) {
			return nil, ErrDamagedManifest
		}
		if err != nil {
			return nil, err
		}
		all = append(all, packs.Info{
			Serial: binary.BigEndian.Uint64(record),
			Sum:    Sum(record[8:]),
			Size:   int64(binary.BigEndian.Uint64(record[8+sha256.Size:])),
		})
		if _, err := signed.Write(record); err != nil {
			return nil, err
		}
		_, _ = r.Discard(packRecordSize) // They are in the buffer.
	}
	return all, nil
}

func (h head) hasSigned(sum, signature []byte) bool {
	signer, err := x509.ParseCertificate(h.Signer)
	if err != nil {
		return false
	}
	key, ok := signer.PublicKey.(*ecdsa.PublicKey)
	return ok && ecdsa.VerifyASN1(key, sum, signature)
}

// belongsTo returns an error unless the manifest was made for this very state, by the CA that signed it.
func (h head) belongsTo(state stateID) error {
	if !bytes.Equal(h.Signer, state.signer.Raw) {
		return errors.New("the backup's list of volumes is not signed by the CA that signed its state")
	}
	if !bytes.Equal(h.StateSum, state.sum[:]) {
		return fmt.Errorf("the list of volumes belongs to another backup, %.200s", h.State)
	}
	return nil
}
