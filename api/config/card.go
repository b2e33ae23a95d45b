package config

import (
	"errors"
	"fmt"
	"path"
	"strings"
)

// A Card picks the NICs that have all that it names.
type Card struct {
	// The NIC's own hardware address.
	MAC string `json:"mac,omitempty"`
	// Where it is plugged in, such as `0000:03:00.0`, as `keelson inspect links` shows it. `lspci`'s `03:00.0` means
	// the same.
	BusPath string `json:"busPath,omitempty"`
	// The kernel's name for it, such as `eth0`, or a pattern with `*`, `?` or `[0-3]`. On a machine with several
	// NICs, the names can change from one boot to the next.
	Name string `json:"name,omitempty"`
	// Its driver, such as `igc`, as `keelson inspect links` shows it, or a pattern. A driver or a pattern
	// [can pick several NICs](network.md#pick-a-nic).
	Driver string `json:"driver,omitempty"`
}

// String returns the fields that are set.
func (c Card) String() string {
	text := c.MAC + " " + c.BusPath + " " + c.Name
	if c.Driver != "" {
		text += " driver=" + c.Driver
	}
	return strings.Join(strings.Fields(text), " ")
}

// IsExact reports whether the card means one NIC, and not all that are of some kind.
func (c Card) IsExact() bool {
	return c.MAC != "" || c.BusPath != "" || c.Name != "" && !strings.ContainsAny(c.Name, "*?[")
}

// Picks reports whether a NIC has all that the card names. The NIC is given as a card with no patterns.
func (c Card) Picks(nic Card) bool {
	fits := func(pattern, text string) bool {
		ok, _ := path.Match(pattern, text) // check refuses a malformed pattern
		return ok || pattern == ""
	}
	return (c.MAC == "" || c.MAC == nic.MAC) && (c.BusPath == "" || c.BusPath == nic.BusPath) &&
		fits(c.Name, nic.Name) && fits(c.Driver, nic.Driver)
}

func (c *Card) normalise() {
	c.MAC = canonicalMAC(c.MAC)
	c.BusPath = strings.ToLower(c.BusPath)
}

func (c Card) check(fault faultFunc, used usedOnce) {
	fault("", used.claim("the NIC "+c.String()))
	fault("mac", checkMAC(c.MAC))
	fault("name", checkNameOrPattern(c.Name, "eth0"))
	fault("driver", checkNameOrPattern(c.Driver, "igc"))
	if c == (Card{}) {
		fault("", errors.New("it needs a mac, a busPath, a name or a driver"))
	}
}

func checkNameOrPattern(text, example string) error {
	if text == "" {
		return nil
	}
	what := fmt.Sprintf("a name such as %s, or a pattern with *, ? or [0-3], of up to 64 characters", example)
	if _, err := path.Match(text, ""); err != nil {
		return fmt.Errorf("%.300q is not %s", text, what)
	}
	return checkPattern(text, `[\w.*?\[\]^-]{1,64}`, what)
}
