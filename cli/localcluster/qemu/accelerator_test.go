package qemu

import (
	"strings"
	"testing"
)

func TestOnlyAnEmulatorThatGetsCMPXCHG16BWrongGoesWithoutIt(t *testing.T) {
	for _, c := range []struct {
		version      string
		kvm, without bool
	}{
		{"7.2.22 (Debian 1:7.2+dfsg-7+deb12u18)", false, true},
		{"7.2.22", true, false},
		{"8.0.0", false, false},
		{"10.0.2", false, false},
	} {
		a := Accelerator{KVM: c.kvm, Host: "Linux version 6.1.0\nQEMU emulator version " + c.version}
		if args := strings.Join(a.Arguments(), " "); strings.Contains(args, ",-cx16") != c.without {
			t.Errorf("%+v gets %s", c, args)
		}
	}
}
