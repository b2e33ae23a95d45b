// Package seed is the JSON document that tells a new node what to become.
//
// A node with no identity looks for it in QEMU's fw_cfg item [FirmwareItem],
// then in the file [FileName] on its EFI system partition, then in that file on
// a volume labelled "cidata".
package seed

import (
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/keelson-os/keelson/api/config"
)

// Where a seed is found, and its limits.
const (
	FirmwareItem = "opt/io.keelson/seed"
	FileName     = "keelson-seed.json"
	MaxSize      = 1 << 20
	Version      = 1
)

// Found is the action that starts a new cluster.
const Found = "found"

const minSecret = 20

// A Seed tells a new node what to become and whom to obey.
type Seed struct {
	Version int    `json:"version"`
	Action  string `json:"action"`
	// Name is the node's name. If empty, one is made from its machine ID.
	Name string `json:"name,omitempty"`
	// Secret is proved by both sides on first contact: 20 or more random characters.
	Secret  string         `json:"secret"`
	Owner   Owner          `json:"owner"`
	Cluster config.Cluster `json:"cluster"`
}

// Owner holds the public halves of the owner's keys, in PKIX DER.
type Owner struct {
	Admin              []byte `json:"admin"`              // the first user
	Image              []byte `json:"image"`              // signs updates and boot files
	RecoverySigning    []byte `json:"recoverySigning"`    // regains access
	RecoveryEncryption []byte `json:"recoveryEncryption"` // receives passphrases and backups
}

// Parse reads and checks a seed, and fills in its configuration's defaults.
func Parse(data []byte) (Seed, error) {
	var s Seed
	if len(data) > MaxSize {
		return Seed{}, fmt.Errorf("the seed is larger than %d bytes", MaxSize)
	}
	if err := json.Unmarshal(data, &s); err != nil {
		return Seed{}, fmt.Errorf("the seed is not valid JSON: %w", err)
	}
	if s.Version != Version {
		return Seed{}, fmt.Errorf("the seed has version %d, and this release reads version %d", s.Version, Version)
	}
	s.Cluster.SetDefaults()
	errs := []error{s.Cluster.Validate(), s.Owner.validate()}
	if s.Action != Found {
		errs = append(errs, fmt.Errorf("the action is %q, and must be %q", s.Action, Found))
	}
	if s.Name != "" {
		errs = append(errs, config.CheckName(s.Name))
	}
	if len(s.Secret) < minSecret {
		errs = append(errs, fmt.Errorf("the secret is shorter than %d characters", minSecret))
	}
	if err := errors.Join(errs...); err != nil {
		return Seed{}, fmt.Errorf("the seed is not valid: %w", err)
	}
	return s, nil
}

func (o Owner) validate() error {
	var errs []error
	names := []string{"admin", "image", "recoverySigning", "recoveryEncryption"}
	for i, key := range [][]byte{o.Admin, o.Image, o.RecoverySigning, o.RecoveryEncryption} {
		if _, err := x509.ParsePKIXPublicKey(key); err != nil {
			errs = append(errs, fmt.Errorf("owner.%s is not a public key", names[i]))
		}
	}
	return errors.Join(errs...)
}
