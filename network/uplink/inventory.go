package uplink

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/api/config"
)

// An inventory is the machine's network hardware.
type inventory struct {
	nics []nic
	// functions are Hyper-V's virtual functions, which no card can pick.
	functions []nic
	// driverless are the network cards that no driver has taken, and that therefore have no link.
	driverless []adapter
}

func (machine inventory) hasLANNIC() bool {
	return slices.ContainsFunc(machine.nics, func(n nic) bool { return !n.isBMC })
}

// A nic is described by all that a card can pick it by.
type nic struct {
	config.Card
	// isBMC says that it leads only to the machine's own management controller.
	isBMC bool
	// isSynthetic says that it is Hyper-V's own kind.
	isSynthetic bool
}

// An adapter is a function of PCI's class of network controllers, or a USB device that looks like a NIC.
type adapter struct {
	// id is the vendor's and the device's, as in 8086:125c.
	address, id string
	// isEthernet is false for a device that does not say so, which is most often Wi-Fi.
	isEthernet bool
	isUSB      bool
}

func (d adapter) String() string {
	if d.isUSB {
		return fmt.Sprintf("the USB network adapter at %s (USB ID %s)", d.address, d.id)
	}
	kind := "network"
	if d.isEthernet {
		kind = "Ethernet"
	}
	return fmt.Sprintf("the %s controller at %s (PCI ID %s)", kind, d.address, d.id)
}

// idledBy reports whether an entry says that the device is not needed.
func (d adapter) idledBy(entry config.Interface) bool {
	return isIdle(entry) && entry.Match == config.Card{BusPath: d.address}
}

func (u Uplink) takeInventory(links []netlink.Link) (machine inventory) {
	for _, link := range links {
		if !u.isNIC(link) {
			continue
		}
		n := nic{Card: config.Card{MAC: OwnMAC(link), Name: link.Attrs().Name, Driver: Driver(link)}}
		if u.Sysfs != "" {
			device := deviceOf(u.Sysfs, n.Name)
			n.BusPath, n.isBMC = busAddressIn(device), isBMC(u.Sysfs, device)
			n.isSynthetic = isSynthetic(device)
		}
		machine.nics = append(machine.nics, n)
	}
	machine.setFunctionsAside()
	if u.Sysfs != "" {
		machine.driverless = findDriverless(u.Sysfs)
		if !machine.hasLANNIC() {
			machine.driverless = append(machine.driverless, findDriverlessUSB(u.Sysfs)...)
		}
	}
	return machine
}

// findDriverless leaves out SR-IOV's virtual functions, which are often left unbound on purpose.
func findDriverless(sysfs string) (found []adapter) {
	const networkClass, ethernetClass = "0x02", "0x0200"
	devices, _ := filepath.Glob(filepath.Join(sysfs, "bus/pci/devices/*")) // the pattern is valid
	for _, dir := range devices {
		class := attribute(dir, "class")
		if !strings.HasPrefix(class, networkClass) || hasEntry(dir, "driver") || hasEntry(dir, "physfn") {
			continue
		}
		found = append(found, adapter{
			address:    filepath.Base(dir),
			id:         strings.ReplaceAll(attribute(dir, "vendor")+":"+attribute(dir, "device"), "0x", ""),
			isEthernet: strings.HasPrefix(class, ethernetClass),
		})
	}
	return found
}

// findDriverlessUSB also goes by the product's name, since most adapters have a class of their vendor's own.
func findDriverlessUSB(sysfs string) (found []adapter) {
	// These are the subclasses ECM and NCM of the class of communication devices.
	isForEthernet := func(dir string) bool {
		class := attribute(dir, "bInterfaceClass") + attribute(dir, "bInterfaceSubClass")
		return class == "0206" || class == "020d"
	}
	hasDriver := func(dir string) bool { return hasEntry(dir, "driver") }
	product := regexp.MustCompile(`(?i)ethernet|\blan\b`)
	devices, _ := filepath.Glob(filepath.Join(sysfs, "bus/usb/devices/*")) // the pattern is valid
	for _, dir := range devices {
		interfaces, _ := filepath.Glob(filepath.Join(dir, "*-*:*.*"))
		if len(interfaces) == 0 || slices.ContainsFunc(interfaces, hasDriver) || isBMC(sysfs, interfaces[0]) {
			continue
		}
		if slices.ContainsFunc(interfaces, isForEthernet) || product.MatchString(attribute(dir, "product")) {
			id := attribute(dir, "idVendor") + ":" + attribute(dir, "idProduct")
			found = append(found, adapter{address: filepath.Base(dir), id: id, isUSB: true})
		}
	}
	return found
}

// attribute returns "" for one that the device does not have.
func attribute(device, name string) string {
	text, _ := os.ReadFile(filepath.Join(device, name))
	return strings.TrimSpace(string(text))
}

func hasEntry(device, name string) bool {
	_, err := os.Lstat(filepath.Join(device, name))
	return err == nil
}
