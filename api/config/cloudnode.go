package config

import (
	"errors"
	"fmt"
	"slices"
)

// The labels that a platform gives a Node, unless the configuration does.
const (
	RegionLabel = "topology.kubernetes.io/region"
	ZoneLabel   = "topology.kubernetes.io/zone"
	TypeLabel   = "node.kubernetes.io/instance-type"
)

// HasMetadataService reports whether the platform answers a machine at an address that pods must not reach.
func (p Platform) HasMetadataService() bool { return p != Metal && p != NoCloud }

func checkExternalAddresses(fault faultFunc, all []string) {
	const field = "externalAddresses"
	fault(field, checkLength(len(all)))
	for i, text := range all {
		address, err := parseAddress(text)
		if err == nil && !address.IsGlobalUnicast() {
			err = fmt.Errorf("no other network can reach a machine at %s", address)
		}
		if err == nil && slices.Contains(all[:i], text) {
			err = errors.New("it is listed twice")
		}
		fault(itemPath(field, i), err)
	}
}

func checkMetadataNamespaces(fault faultFunc, all []string) {
	const field = "metadataNamespaces"
	fault(field, checkLength(len(all)))
	for i, name := range all {
		fault(itemPath(field, i), CheckName(name))
	}
}
