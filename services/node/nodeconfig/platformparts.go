package nodeconfig

import (
	"net/netip"

	"github.com/keelson-os/keelson/api/config"
)

// platformLabels picks the labels that a platform gives too. It returns nil if there are none.
func platformLabels(all map[string]string) map[string]string {
	picked := map[string]string{}
	for _, key := range []string{config.RegionLabel, config.ZoneLabel, config.TypeLabel} {
		if value, set := all[key]; set {
			picked[key] = value
		}
	}
	if len(picked) == 0 {
		return nil
	}
	return picked
}

// parseAddresses keeps a list that is empty apart from one that is not set.
func parseAddresses(texts []string) []netip.Addr {
	if texts == nil {
		return nil
	}
	addresses := make([]netip.Addr, len(texts))
	for i, text := range texts {
		addresses[i], _ = netip.ParseAddr(text) // it has been validated
	}
	return addresses
}
