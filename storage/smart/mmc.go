package smart

import (
	"strconv"
	"strings"

	"github.com/keelson-os/keelson/storage/drives"
)

// readMMC takes what the kernel read from an eMMC at the boot. SD cards, and eMMC before 5.0, have none of it.
func readMMC(dir string) Report {
	r := Report{Health: Unknown}
	// This says how much of the reserved blocks is used up.
	switch highest(drives.Attribute(dir, "device/pre_eol_info")) {
	case 1:
		r.Health = OK
	case 2:
		r.note(Warning, "it has used 80% of its spare blocks")
	case 3:
		r.note(Failing, "it is running out of spare blocks")
	}
	// There is an estimate for each of two kinds of memory: 1 for up to 10%, and so on, and 11 for over 100%.
	if step := highest(drives.Attribute(dir, "device/life_time")); 1 <= step && step <= 11 {
		if r.Health == Unknown {
			r.Health = OK
		}
		r.setWear(10 * (step - 1))
	}
	return r
}

// highest returns the highest of a list of numbers such as "0x01 0x03", or 0.
func highest(list string) (most int) {
	for field := range strings.FieldsSeq(list) {
		n, _ := strconv.ParseUint(field, 0, 8) // what is no number counts as 0
		most = max(most, int(n))
	}
	return most
}
