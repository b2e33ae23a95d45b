package uplink

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
)

// nics returns eth0, eth1 and so on, whose MAC addresses end in their number.
func nics(count byte) (all []netlink.Link) {
	for n := range count {
		attrs := netlink.LinkAttrs{Name: fmt.Sprint("eth", n), HardwareAddr: net.HardwareAddr{2, 0, 0, 0, 0, n}}
		all = append(all, &netlink.Device{LinkAttrs: attrs})
	}
	return all
}

func byMAC(n int) config.Card { return config.Card{MAC: fmt.Sprintf("02:00:00:00:00:%02x", n)} }

func TestEachLinkComesAfterTheOneItIsOnAndAMissingNICStopsNoOther(t *testing.T) {
	var plan Plan
	plan.Interfaces = []config.Interface{{Match: byMAC(9)}, {Match: byMAC(3), VLANs: []config.VLAN{{ID: 7}}}}
	members := []config.Card{byMAC(0), byMAC(2)}
	plan.Bonds = []config.Bond{{Name: "bond0", Members: members, VLANs: []config.VLAN{{ID: 8}}}}
	specs, err := plan.linkSpecs(nics(4))
	if reason.Of(err) != reason.NICNotFound {
		t.Errorf("the missing NIC gives %v", err)
	}
	var got []string
	for _, spec := range specs {
		if spec.virtual != nil {
			spec.name += fmt.Sprint(spec.virtual.lower)
		}
		got = append(got, spec.name)
	}
	if want := []string{"eth3", "vlan7[eth3]", "bond0[eth0 eth2]", "vlan8[bond0]", "eth1"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheBusPathIsThatOfTheNICAndNotOfABridge(t *testing.T) {
	for device, want := range map[string]string{
		"/sys/devices/pci0000:00/0000:00:1c.0/0000:03:00.1":       "0000:03:00.1",
		"/sys/devices/pci0000:00/0000:00:03.0/virtio0":            "0000:00:03.0",
		"/sys/devices/pci0000:00/0000:00:14.0/usb2/2-1/2-1.4:1.0": "2-1.4:1.0",
		"": "",
	} {
		if got := busAddressIn(device); got != want {
			t.Errorf("%s is at %q, want %q", device, got, want)
		}
	}
}

func TestTheLackOfAnAddressHasTheCodeOfItsCause(t *testing.T) {
	unplugged := map[string]*managedLink{"eth0": {}}
	plugged := map[string]*managedLink{"eth0": {}, "eth1": {hasCarrier: true}}
	fault := errors.New("eth0: no such device")
	notFound := reason.NICNotFound.New("no NIC")
	for want, got := range map[reason.Code]error{
		reason.NoLink:             whyNoAddress(unplugged, nil),
		reason.NoDHCPLease:        whyNoAddress(plugged, nil),
		reason.NetworkSetupFailed: whyNoAddress(plugged, fault),
		reason.NICNotFound:        whyNoAddress(plugged, errors.Join(fault, notFound)),
	} {
		if reason.Of(got) != want || strings.Contains(got.Error(), "\n") {
			t.Errorf("%q has the code %q, want %q", got, reason.Of(got), want)
		}
	}
}
