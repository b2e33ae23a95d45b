package uplink

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/reason"
)

// A Warning tells of a NIC that does not work, and that the node does without.
type Warning struct {
	Code    reason.Code
	Message string
}

// findings are what one reconciliation has found.
type findings struct {
	machine inventory
	// faults are those of the links that the plan asks for, and unnamedFaults those of the other NICs.
	faults, unnamedFaults error
}

func (f *findings) add(u use, err error) {
	switch u {
	case needed:
		f.faults = errors.Join(f.faults, err)
	case unnamed:
		f.unnamedFaults = errors.Join(f.unnamedFaults, err)
	case idle:
	}
}

// lackingDrivers names the cards without a driver that the plan does not call idle, or returns nil. One that may be for
// Wi-Fi, or is on USB, counts only on a machine that has nothing else.
func (f findings) lackingDrivers(p Plan) error {
	var errs []error
	for _, d := range f.machine.driverless {
		isIdle := slices.ContainsFunc(p.Interfaces, d.idledBy)
		if !isIdle && (d.isEthernet || !f.machine.hasLANNIC()) {
			errs = append(errs, reason.NICHasNoDriver.New(d.String()+" has no driver that works"))
		}
	}
	return errors.Join(errs...)
}

// trouble returns why a machine that has an address is not as planned, or nil.
func (f findings) trouble(p Plan) error {
	if reason.Of(f.faults) != reason.NICNotFound {
		return oneLine(f.faults)
	}
	lacking := f.lackingDrivers(p) // the missing NIC may be one of those
	return oneLine(errors.Join(f.faults, lacking))
}

// warnings are for a machine that has an address.
func (f findings) warnings(p Plan) (all []Warning) {
	if err := oneLine(f.lackingDrivers(p)); err != nil {
		all = append(all, Warning{Code: reason.NICHasNoDriver, Message: err.Error()})
	}
	if err := oneLine(errors.Join(append(p.pick(f.machine).spared, p.unmatched...)...)); err != nil {
		all = append(all, Warning{Code: reason.NICNotFound, Message: err.Error()})
	}
	if err := oneLine(f.unnamedFaults); err != nil {
		all = append(all, Warning{Code: reason.UnusedNICFailed, Message: err.Error()})
	}
	return all
}

// whyNoAddress names every likely cause, the likeliest first.
func (f findings) whyNoAddress(p Plan, links map[string]*managedLink) error {
	if f.faults != nil {
		return f.trouble(p)
	}
	var hasLink, hasCarrier bool
	for _, m := range links {
		hasLink = hasLink || !m.isBMC
		hasCarrier = hasCarrier || !m.isBMC && m.hasCarrier
	}
	failed := oneLine(f.unnamedFaults)
	broken := errors.Join(f.lackingDrivers(p), failed)
	var causes []error
	switch {
	case hasCarrier:
		causes = []error{reason.NoDHCPLease.New("no DHCP server has granted an address"), broken}
	case broken != nil && hasLink:
		causes = []error{broken, errors.New("no other NIC has a link")}
	case broken != nil:
		causes = []error{broken}
	case hasLink:
		causes = []error{reason.NoLink.New("no NIC has a link; check the cable")}
	default:
		causes = []error{reason.NoLink.New("no NIC for the LAN was found")}
	}
	causes = append(causes, p.unmatched...)
	for _, n := range f.machine.nics {
		if n.isBMC {
			causes = append(causes, fmt.Errorf("%s leads only to this machine's BMC", n.Name))
		}
	}
	return oneLine(errors.Join(causes...))
}

// oneLine puts joined errors on one line, under the first code among them. It returns nil for nil.
func oneLine(faults error) error {
	if faults == nil {
		return nil
	}
	code := cmp.Or(reason.Of(faults), reason.NetworkSetupFailed)
	return code.New(strings.ReplaceAll(faults.Error(), "\n", "; "))
}
