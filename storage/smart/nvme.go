package smart

import "encoding/binary"

// nvmeLog is the page "SMART / Health Information" of NVMe's base specification.
type nvmeLog [512]byte

func parseNVMe(log *nvmeLog) Report {
	r := Report{Health: OK}
	// These are the bits of the field "Critical Warning", from the lowest.
	for bit, warning := range []struct {
		health  Health
		problem string
	}{
		{Failing, "it is running out of spare blocks"},
		{Warning, "its temperature is outside its limits"},
		{Failing, "it is no longer reliable"},
		{Failing, "it has become read-only"},
		{Failing, "its protection against power loss has failed"},
	} {
		if log[0]>>bit&1 != 0 {
			r.note(warning.health, warning.problem)
		}
	}
	if kelvin := int(binary.LittleEndian.Uint16(log[1:])); kelvin != 0 {
		r.Celsius = new(kelvin - 273)
	}
	r.setWear(int(log[5]))
	return r
}
