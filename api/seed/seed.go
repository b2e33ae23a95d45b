// Package seed is the JSON document that tells a new node what to become.
//
// A node with no identity looks for it in QEMU's fw_cfg item [FirmwareItem],
// then in the file [FileName] on its EFI system partition, then in that file on
// a volume labelled "cidata", or in that volume's user-data, and then in its
// cloud's user data.
package seed

import (
	"cmp"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/textfile"
	"github.com/keelson-os/keelson/api/token"
)

// Where a seed is found, and its limits.
const (
	FirmwareItem = "opt/io.keelson/seed"
	FileName     = "keelson-seed.json"
	MaxSize      = 2 << 20
	Version      = 1
)

// The actions.
const (
	// Found bootstraps a new cluster.
	Found = "found"
	// Join joins a cluster, which then supplies the configuration.
	Join = "join"
)

const (
	minSecret      = 20
	maxControllers = 16
)

// A Seed tells a new node what to become and whom to obey.
type Seed struct {
	Version int    `json:"version"`
	Action  string `json:"action"`
	// Name is the node's name. If empty, a Node document that claims the machine gives one,
	// or else its platform or its machine ID does.
	Name string `json:"name,omitempty"`
	// Secret is proved by both sides on first contact: 20 or more random characters.
	Secret string `json:"secret"`
	// Exposed says that others may come to read the seed, as they can a cloud's user data. A joining machine then
	// never proves Secret, and a first node only until it has an owner.
	Exposed bool           `json:"exposed,omitempty"`
	Owner   Owner          `json:"owner"`
	Cluster config.Cluster `json:"cluster,omitzero"`
	Nodes   []config.Node  `json:"nodes,omitempty"`
	// Token and Controllers are for joining: see package token. Each controller is an address or a host name.
	Token       string   `json:"token,omitempty"`
	Controllers []string `json:"controllers,omitempty"`
}

// Owner holds the public halves of the owner's keys, in PKIX DER.
type Owner struct {
	Admin              []byte `json:"admin"`              // the first user
	Image              []byte `json:"image"`              // signs updates and boot files
	RecoverySigning    []byte `json:"recoverySigning"`    // regains access
	RecoveryEncryption []byte `json:"recoveryEncryption"` // receives passphrases and backups
	// Serial is 0 for the keys that a cluster started with, and grows whenever one is replaced.
	Serial int64 `json:"serial,omitempty"`
	// FormerImages are the image keys that have been replaced, oldest first.
	FormerImages [][]byte `json:"formerImages,omitempty"`
}

// Images returns every image key that the owner is known to have had, oldest first.
func (o Owner) Images() [][]byte { return append(slices.Clone(o.FormerImages), o.Image) }

// Parse reads and checks a seed, and fills in its configuration's defaults.
// It holds that to [config.File.Validate] alone, so a seed that an earlier release wrote stays good.
func Parse(data []byte) (Seed, error) {
	var s Seed
	if len(data) > MaxSize {
		return Seed{}, fmt.Errorf("the seed is larger than %d bytes", MaxSize)
	}
	data, err := textfile.Decode(data)
	if err != nil {
		return Seed{}, fmt.Errorf("the seed is not text: %w", err)
	}
	if err := json.Unmarshal(data, &s); err != nil {
		return Seed{}, fmt.Errorf("the seed is not valid JSON: %w", err)
	}
	if s.Version != Version {
		return Seed{}, fmt.Errorf("the seed has version %d, and this release reads version %d", s.Version, Version)
	}
	file := s.File()
	s.Cluster, s.Nodes = file.Cluster, file.Nodes
	if err := s.validate(file); err != nil {
		return Seed{}, fmt.Errorf("the seed is not valid: %w", err)
	}
	return s, nil
}

// validate returns all faults of the seed and of its configuration.
func (s Seed) validate(file *config.File) error {
	errs := []error{file.Validate()}
	errs = append(errs, s.Owner.validate())
	switch s.Action {
	case Found:
	case Join:
		errs = append(errs, s.checkJoining())
	default:
		errs = append(errs, fmt.Errorf("the action is %q, and must be %q or %q", s.Action, Found, Join))
	}
	if s.Name != "" {
		errs = append(errs, config.CheckName(s.Name))
	}
	if len(s.Secret) < minSecret {
		errs = append(errs, fmt.Errorf("the secret is shorter than %d characters", minSecret))
	}
	return errors.Join(errs...)
}

// ContactSecret returns the secret that a machine with this seed proves, or "" if it proves none. A joining machine
// cannot always learn that its token has ended, and the cluster's certificate soon identifies it better.
func (s Seed) ContactSecret() string {
	if s.Exposed && s.Action == Join {
		return ""
	}
	return s.Secret
}

// File returns the configuration, with its defaults.
func (s Seed) File() *config.File {
	f := (&config.File{Cluster: s.Cluster, Nodes: s.Nodes}).Clone()
	f.SetDefaults()
	return f
}

// Network returns the settings that a machine has until it has the cluster's.
func (s Seed) Network(h config.Hardware) config.Network {
	f := s.File()
	claimed, _ := f.Claim(h) // the bootstrap or the join reports the error
	return f.Settings(cmp.Or(s.Name, claimed), "").Network
}

func (s Seed) checkJoining() error {
	if len(s.Controllers) == 0 || len(s.Controllers) > maxControllers {
		return fmt.Errorf("it names %d controllers, and must name from 1 to %d", len(s.Controllers), maxControllers)
	}
	_, err := token.Parse(s.Token)
	return err
}

// CheckControllers refuses a list that a machine could not join through.
func CheckControllers(hosts []string) error {
	if len(hosts) > maxControllers {
		return fmt.Errorf("a seed names at most %d controllers", maxControllers)
	}
	name := regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]{0,252})$`)
	for _, host := range hosts {
		if _, err := netip.ParseAddr(host); err != nil && !name.MatchString(host) {
			return fmt.Errorf("%.100q is not a host name or an address; give it without a port", host)
		}
	}
	return nil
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
