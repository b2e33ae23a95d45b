package identity

import (
	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/network/uplink"
	"github.com/keelson-os/keelson/services/node/platform"
)

// Hardware returns the serial number, UUID and MAC addresses by which a Node document can claim this machine. What it
// cannot find out stays empty.
func Hardware() config.Hardware {
	firmware := platform.ReadSMBIOS(platform.DMI)
	h := config.Hardware{Serial: firmware.Serial, UUID: firmware.UUID}
	links, _ := netlink.LinkList()
	for _, link := range links {
		if link.Attrs().EncapType == "ether" {
			h.MACs = append(h.MACs, uplink.OwnMAC(link))
		}
	}
	return h
}
