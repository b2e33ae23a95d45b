// Package cloudinit turns the network settings that platforms write for cloud-init into Keelson's own.
//
// Each format has a file that reads it into a description, from which build.go makes the settings. A file is taken
// whole or not at all. What it asks for and a node cannot do is left out and named, if the rest works without it.
// What a node does anyway, such as DHCP on a NIC, gives no setting.
package cloudinit

import (
	"errors"
	"fmt"

	"go.yaml.in/yaml/v3"

	"github.com/keelson-os/keelson/api/config"
)

// MaxSize is the most that a file may have.
const MaxSize = 128 << 10

// Parse reads a network-config of version 1 or 2, with or without the key "network" around it.
func Parse(data []byte) (network config.Network, ignored []string, err error) {
	var file map[string]yaml.Node
	var root yaml.Node
	if err := Unmarshal(data, &root); err != nil || root.IsZero() {
		return config.Network{}, nil, err
	}
	if err := decode(&root, &file); err != nil {
		return config.Network{}, nil, err
	}
	if inner, ok := file["network"]; ok {
		root, file = inner, nil
		if err := decode(&root, &file); err != nil {
			return config.Network{}, nil, err
		}
	}
	var d description
	switch version := file["version"].Value; {
	case len(file) == 0 || file["config"].Value == "disabled":
	case version == "1":
		err = d.readV1(&root)
	case version == "2":
		err = d.readV2(&root)
	case version == "":
		err = errors.New(`it needs "version: 1" or "version: 2"`)
	default:
		err = fmt.Errorf("its version is %.20q, and must be 1 or 2", version)
	}
	if err != nil {
		return config.Network{}, nil, err
	}
	return d.build()
}
