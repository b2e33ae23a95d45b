// Package bootinfo is what a node keeps outside encryption, so that its owner, and nobody else, can reach it when its
// state partition cannot be read. It holds no secret.
//
// It is stored as a "keelson-nameplate" document on the EFI system partition. One with no owner says that the machine
// was reset.
package bootinfo

import (
	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/atomicfile"
)

// File is the document's name on that partition.
const File = "keelson-nameplate.json"

// Info says whose a machine is, and how it gets on the network.
type Info struct {
	// Owner has the owner's oldest image key as Image, since an installer image that was made with that key
	// recognises its own machines by it. The later keys are in FormerImages.
	Owner seed.Owner `json:"owner,omitzero"`
	// Admins are those that were not revoked when the node last heard. It is nil until the node has been a member,
	// and in what the first release wrote.
	Admins []Admin `json:"admins,omitzero"`
	// Network is the last network configuration that proved good.
	Network config.Network `json:"network,omitzero"`
	// InstallerImage identifies the installer image that installed the machine.
	InstallerImage string `json:"medium,omitempty"`
}

// An Admin is a user with that role.
type Admin struct {
	Name string `json:"name"`
	ID   string `json:"id"`
	// Key is public, in PKIX DER.
	Key []byte `json:"key"`
}

// SetOwner records an owner's keys, with the oldest image key first.
func (i *Info) SetOwner(owner seed.Owner) {
	images := owner.Images()
	i.Owner = owner
	i.Owner.Image, i.Owner.FormerImages = images[0], images[1:]
}

// Format reads and writes the document.
var Format = atomicfile.Format[Info]{Name: "keelson-nameplate", Version: 1}
