package uplink

import (
	"os"
	"path/filepath"
	"slices"
)

// With SR-IOV, which Azure calls accelerated networking, Hyper-V gives a NIC a second link with the same hardware
// address: a virtual function. It comes and goes while the machine runs. The driver of the first, synthetic link
// brings it up and sends through it, and an address or a DHCP client on it would only take traffic astray.

// isSynthetic takes the directory of a NIC's device in sysfs.
func isSynthetic(device string) bool {
	driver, _ := os.Readlink(filepath.Join(device, "driver")) // a virtual link has none
	return device != "" && filepath.Base(driver) == "hv_netvsc"
}

// setFunctionsAside takes Hyper-V's virtual functions out of the NICs. It goes by the hardware address, because the
// kernel makes the synthetic link a function's master only after it has announced the function.
func (machine *inventory) setFunctionsAside() {
	all := machine.nics
	machine.nics = nil
	for _, n := range all {
		hasTwin := slices.ContainsFunc(all, func(other nic) bool { return other.isSynthetic && other.MAC == n.MAC })
		if hasTwin && !n.isSynthetic {
			machine.functions = append(machine.functions, n)
		} else {
			machine.nics = append(machine.nics, n)
		}
	}
}
