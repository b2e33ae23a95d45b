//go:build qemu

package qemutests

import (
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster/qemu"
	"github.com/keelson-os/keelson/image/builder"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

const (
	// The driver e100 gives up on a card with a multicast address. ne2k-pci takes one, and then cannot bring it up.
	cardWithNoDriver = "-netdev hubport,id=a,hubid=1 -device i82559er,netdev=a,romfile=,addr=10,mac=01:00:00:00:00:01"
	cardThatFails    = "-netdev hubport,id=b,hubid=2 -device ne2k_pci,netdev=b,romfile=,addr=11,mac=01:00:00:00:00:02"
	noDriver         = "the Ethernet controller at 0000:00:10.0 (PCI ID 8086:1209) has no driver"

	// bmcRecord is an SMBIOS record of type 42, for a network interface that is QEMU's USB NIC, 0525:a4a2.
	bmcRecord = "\x2a\x0c\x00\x2a\x40\x05\x02\x25\x05\xa2\xa4\x00" + "\x00\x00"

	bondAndBridges = slowCluster + `kubernetes: {nodeSubnet: 192.0.2.0/24}
network:
  bonds:
    - name: bond0
      members: [{driver: e1000}]
      mode: 802.3ad
      lacpRate: fast
      hashPolicy: layer3+4
      dhcp: false
      vlans: [{id: 20}]
  bridges:
    - {name: br0, members: [{driver: virtio_net}]}
    - {name: br20, members: [{name: vlan20}], dhcp: false}
`
)

func TestLinksOfAServer(t *testing.T) {
	r := rig.NewRack(t, 1)
	t.Run("WithOnlyItsBMCAndACardWithNoDriver", func(t *testing.T) { bootWithNoLAN(t, r.Servers[0]) })
	t.Run("WithBondsBridgesAndBrokenCards", func(t *testing.T) { bootWithManyLinks(t, r) })
}

// bootWithNoLAN puts the BMC's NIC on the rack's network, so that a DHCP server answers there.
func bootWithNoLAN(t *testing.T, s *rig.Server) {
	cache, disk := rig.Out("cache/accelerator.json"), rig.Out(builder.DiskFile)
	accelerator := rig.Must[qemu.Accelerator](t)(qemu.FindAccelerator(t.Context(), cache, disk))
	firmware := rig.Must[string](t)(qemu.Firmware())
	args := slices.Concat(
		accelerator.Arguments(),
		strings.Fields("-machine q35,smm=off -m 2048 -nodefaults -no-user-config -display none"),
		[]string{"-drive", "if=pflash,format=raw,readonly=on,file=" + firmware},
		[]string{"-drive", "if=pflash,format=raw,file=firmware.fd"},
		[]string{"-smbios", "file=" + rig.File(t, "record", bmcRecord)},
		strings.Fields("-device virtio-rng-pci -device qemu-xhci -device usb-net,netdev=lan "+cardWithNoDriver),
		rig.Drive(copyOfImage(t), "virtio-blk-pci,bootindex=0"),
	)
	if err := s.StartAs(t.Context(), args...); err != nil {
		t.Fatal(err)
	}
	defer s.Off(t)
	line := s.AwaitConsole(t, `network is (running|.*leads only to this machine's BMC).*`)[0]
	clitest.Mentions(t, line, "network is starting", noDriver)
}

func bootWithManyLinks(t *testing.T, r rig.Rack) {
	s := r.Servers[0]
	r.Run(t, "init")
	config := rig.File(t, "cluster.yaml", bondAndBridges)
	s.Devices = slices.Concat(
		rig.Drive(copyOfImage(t), "virtio-blk-pci,bootindex=0"),
		rig.Drive(installerImage(t, r, "seed.iso", "--format", "seed", "--config", config), "ide-cd,bus=ide.1"),
		strings.Fields(cardWithNoDriver+" "+cardThatFails),
		strings.Fields("-netdev hubport,id=c,hubid=3 -device e1000,netdev=c,romfile=,addr=12"),
		strings.Fields("-netdev hubport,id=d,hubid=4 -device e1000,netdev=d,romfile=,addr=13"),
		// No record calls this one a BMC's. QEMU is the DHCP server of its network, which leads nowhere.
		strings.Fields("-netdev user,id=usb,restrict=on,ipv6=off -device qemu-xhci -device usb-net,netdev=usb"),
	)
	s.On(t)
	r.Run(t, "adopt", s.NodeAPI.String()) // which waits until the node is ready

	type link struct {
		Name, Driver, Master string
		Addresses            []string
	}
	links := clitest.Rows[link](t, r.CLI, "inspect", "links")
	has := func(t *testing.T, count int, wanted func(link) bool) {
		t.Helper()
		if got := slices.DeleteFunc(slices.Clone(links), func(l link) bool { return !wanted(l) }); len(got) != count {
			t.Errorf("%d links fit, and not %d, among %+v", len(got), count, links)
		}
	}
	t.Run("BrokenCardsAreOnlyWarnings", func(t *testing.T) {
		messages := map[reason.Code]string{}
		for _, w := range r.Status(t).WarningDetails {
			messages[w.Reason] = w.Message
		}
		clitest.Mentions(t, messages[reason.NICHasNoDriver], noDriver)
		clitest.Mentions(t, messages[reason.UnusedNICFailed], "cannot assign requested address")
	})
	t.Run("TheBondHasItsOptionsAndEveryCardOfTheDriver", func(t *testing.T) {
		const dir = "/sys/class/net/bond0/bonding/"
		r.Shows(t, "fast 1", "inspect", "file", dir+"lacp_rate")
		r.Shows(t, "layer3+4 1", "inspect", "file", dir+"xmit_hash_policy")
		has(t, 2, func(l link) bool { return l.Driver == "e1000" && l.Master == "bond0" })
	})
	t.Run("BridgesTakeANICAndAVLAN", func(t *testing.T) {
		address := s.Host.Addr().String() + "/24"
		has(t, 1, func(l link) bool { return l.Name == "br0" && slices.Contains(l.Addresses, address) })
		has(t, 1, func(l link) bool { return l.Driver == "virtio_net" && l.Master == "br0" && len(l.Addresses) == 0 })
		has(t, 1, func(l link) bool { return l.Name == "vlan20" && l.Master == "br20" })
		r.Shows(t, "0", "inspect", "file", "/proc/sys/net/bridge/bridge-nf-call-iptables")
		r.Shows(t, "1", "inspect", "file", "/sys/class/net/pods0/bridge/nf_call_iptables")
	})
	t.Run("AUSBAdapterGetsItsAddress", func(t *testing.T) {
		clitest.Mentions(t, strings.Join(r.Status(t).Addresses, " "), "10.0.2.15/24")
	})
}
