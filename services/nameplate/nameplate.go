// Package nameplate is what a node keeps outside encryption, so that it can be
// reached, by its owner alone, when its state cannot be read. It holds no secret.
//
// It is a "keelson-nameplate" document on the EFI system partition. One with no owner marks a machine that was reset.
package nameplate

import (
	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/durable"
)

// File is the document's name.
const File = "keelson-nameplate.json"

// A Plate says whose a machine is.
type Plate struct {
	Owner   seed.Owner     `json:"owner,omitzero"`
	Network config.Network `json:"network,omitzero"`
	// Medium identifies the one that installed it.
	Medium string `json:"medium,omitempty"`
}

// Format is the document's.
var Format = durable.Format[Plate]{Name: "keelson-nameplate", Version: 1}
