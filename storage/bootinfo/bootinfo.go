// Package bootinfo is what a node keeps outside encryption, so that it can be
// reached, by its owner alone, when its state cannot be read. It holds no secret.
//
// It is a "keelson-nameplate" document on the EFI system partition. One with no owner marks a machine that was reset.
package bootinfo

import (
	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/atomicfile"
)

// File is the document's name.
const File = "keelson-nameplate.json"

// A Info says whose a machine is.
type Info struct {
	// Owner has its first image key as Image, since an installer that was made with that key knows its own by it.
	// The later ones are in FormerImages.
	Owner seed.Owner `json:"owner,omitzero"`
	// Admins are those that were not revoked when the node last heard. It is nil until the node has been a member,
	// and in what the first release wrote.
	Admins  []Admin        `json:"admins,omitzero"`
	Network config.Network `json:"network,omitzero"`
	// InstallerImage identifies the one that installed it.
	InstallerImage string `json:"medium,omitempty"`
}

// An Admin is a user with that role.
type Admin struct {
	Name string `json:"name"`
	ID   string `json:"id"`
	// Key is public, in PKIX DER.
	Key []byte `json:"key"`
}

// SetOwner puts an owner's keys on the plate.
func (p *Info) SetOwner(owner seed.Owner) {
	images := owner.Images()
	p.Owner = owner
	p.Owner.Image, p.Owner.FormerImages = images[0], images[1:]
}

// Format is the document's.
var Format = atomicfile.Format[Info]{Name: "keelson-nameplate", Version: 1}
