package identity

import (
	"os"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/network/uplink"
)

// Hardware returns the serial number, UUID and MAC addresses by which a Node document can claim this machine. What it
// cannot find out stays empty.
func Hardware() config.Hardware {
	read := func(name string) string {
		text, _ := os.ReadFile("/sys/class/dmi/id/" + name)
		return strings.TrimSpace(string(text))
	}
	h := config.Hardware{Serial: read("product_serial"), UUID: read("product_uuid")}
	links, _ := netlink.LinkList()
	for _, link := range links {
		if link.Attrs().EncapType == "ether" {
			h.MACs = append(h.MACs, uplink.OwnMAC(link))
		}
	}
	return h
}
