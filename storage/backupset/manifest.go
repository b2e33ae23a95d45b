package backupset

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"filippo.io/age"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/escrow"
	"github.com/keelson-os/keelson/storage/packs"
)

// A Manifest says which volumes a backup holds, and which it lacks.
//
// One that has been read is sealed: it has only its volumes' names and packs, and how each capture went. That is
// all that pruning and another try need. [Manifest.Unseal] gives the rest.
type Manifest struct {
	Volumes []Volume
	// OptedOut are the claims that asked not to be backed up, as NAMESPACE/NAME.
	OptedOut []string

	// sealed holds OptedOut, until it is unsealed.
	sealed []byte
}

// A Volume is one local volume in a backup.
type Volume struct {
	// Name is that of its PersistentVolume, and of its directory.
	Name  string
	Packs []packs.Info
	// Error, if set, says why it was not captured. It then has no packs.
	Error string
	// Group and Overran are for whoever adds to a partial backup, and are not sealed. Volumes that pods tied together
	// have the same Group, if it is known. Overran says that their capture failed after a pause had reached its limit.
	Group   string
	Overran bool
	Details

	// sealed holds Details and Error, until they are unsealed. It is written again as it is.
	sealed []byte
}

// Details are what only the recovery key shows of a volume.
type Details struct {
	Namespace string `json:"namespace"`
	Claim     string `json:"claim"`
	// Node, Machine and Disk say where it was. The data partition has no name.
	Node    string `json:"node"`
	Machine string `json:"machine"`
	Disk    string `json:"disk,omitempty"`
	// Size is its capacity in bytes.
	Size        int64    `json:"size"`
	Class       string   `json:"class,omitempty"`
	AccessModes []string `json:"accessModes,omitempty"`
	Policy      string   `json:"reclaimPolicy,omitempty"`
	// Labels and Annotations are the claim's.
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`

	// Time is when it was captured, and Paused for how long its pods were paused.
	Time   time.Time     `json:"time"`
	Paused time.Duration `json:"paused"`
	// Files and Bytes are what it held, by its node's word.
	Files int64 `json:"files"`
	Bytes int64 `json:"bytes"`
	// Root leads to its catalog in the packs.
	Root []byte `json:"root,omitempty"`
}

// Captured reports whether the backup holds the volume's data.
func (v Volume) Captured() bool { return v.Error == "" }

// ClaimName returns NAMESPACE/NAME, or "" if that is not known.
func (v Volume) ClaimName() string {
	if v.Claim == "" {
		return ""
	}
	return v.Namespace + "/" + v.Claim
}

// String names the volume for a person.
func (v Volume) String() string {
	if v.Claim == "" {
		return v.Name
	}
	return v.ClaimName() + " (" + v.Name + ")"
}

// PackBytes returns the size of the volume's packs, which other backups may share.
func (v Volume) PackBytes() (total int64) {
	for _, p := range v.Packs {
		total += p.Size
	}
	return total
}

// PackBytes returns the size of all volumes' packs.
func (m Manifest) PackBytes() (total int64) {
	for _, v := range m.Volumes {
		total += v.PackBytes()
	}
	return total
}

// Missing returns the volumes that were not captured. If there are any, the backup is partial.
func (m Manifest) Missing() []Volume {
	return slices.DeleteFunc(slices.Clone(m.Volumes), Volume.Captured)
}

// Holds reports whether the volume of a name was captured.
func (m Manifest) Holds(name string) bool {
	return slices.ContainsFunc(m.Volumes, func(v Volume) bool { return v.Name == name && v.Captured() })
}

// volumeSecrets and manifestSecrets are what is sealed. Each volume is sealed by itself, so that a controller can add
// to a manifest that it cannot open.
type (
	volumeSecrets struct {
		Details
		Error string `json:"error,omitempty"`
	}
	manifestSecrets struct {
		OptedOut []string `json:"optedOut"`
	}
)

var (
	volumeSecretsFormat   = atomicfile.Format[volumeSecrets]{Name: "keelson-backup-volume", Version: 1}
	manifestSecretsFormat = atomicfile.Format[manifestSecrets]{Name: "keelson-backup-claims", Version: 1}
)

// Unseal returns the manifest with all its fields.
func (m Manifest) Unseal(key age.Identity) (Manifest, error) {
	claims, err := unseal(manifestSecretsFormat, m.sealed, key)
	if err != nil {
		return Manifest{}, err
	}
	whole := Manifest{OptedOut: claims.OptedOut}
	for _, v := range m.Volumes {
		secrets, err := unseal(volumeSecretsFormat, v.sealed, key)
		if err != nil {
			return Manifest{}, fmt.Errorf("volume %s: %w", v.Name, err)
		}
		whole.Volumes = append(whole.Volumes, Volume{
			Name:    v.Name,
			Packs:   v.Packs,
			Error:   secrets.Error,
			Group:   v.Group,
			Overran: v.Overran,
			Details: secrets.Details,
		})
	}
	return whole, nil
}

func seal[T any](format atomicfile.Format[T], content T, recoveryKey []byte) ([]byte, error) {
	document, err := format.Encode(content)
	if err != nil {
		return nil, err
	}
	return escrow.Wrap(document, recoveryKey)
}

func unseal[T any](format atomicfile.Format[T], sealed []byte, key age.Identity) (content T, err error) {
	r, err := age.Decrypt(bytes.NewReader(sealed), key)
	if _, wrongKey := errors.AsType[*age.NoIdentityMatchError](err); wrongKey {
		return content, backupfile.ErrWrongKey
	}
	if err != nil {
		return content, err
	}
	document, err := io.ReadAll(r)
	if err != nil {
		return content, err
	}
	return format.Decode(document)
}
