package containerd

import (
	"slices"
	"testing"

	"github.com/containerd/containerd/v2/contrib/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// refusedIoctls returns the low 16 bits of the requests that containerd's default profile refuses, once it is confined.
func refusedIoctls(high uint64, capabilities ...string) (refused []uint64) {
	spec := &specs.Spec{
		Linux:   &specs.Linux{},
		Process: &specs.Process{Capabilities: &specs.LinuxCapabilities{Bounding: capabilities}},
	}
	spec.Linux.Seccomp = seccomp.DefaultProfile(spec)
	keepInQuota(spec)
	rules := slices.DeleteFunc(spec.Linux.Seccomp.Syscalls, func(rule specs.LinuxSyscall) bool {
		return !slices.Contains(rule.Names, "ioctl") || rule.Action != specs.ActAllow
	})
	for low := range uint64(1 << 16) {
		if !slices.ContainsFunc(rules, func(rule specs.LinuxSyscall) bool {
			return len(rule.Args) == 0 || (high|low)&rule.Args[0].Value == rule.Args[0].ValueTwo
		}) {
			refused = append(refused, low)
		}
	}
	return refused
}

func TestJustTheIoctlsThatLeaveAQuotaAreRefused(t *testing.T) {
	const fsSetXattr = 0x401c5820
	want := []uint64{fsSetXattr & 0xffff, unix.FS_IOC_SETFLAGS & 0xffff}
	for _, high := range []uint64{0, 0x4008 << 16, 0xffff_ffff_401c << 16} {
		if got := refusedIoctls(high); !slices.Equal(got, want) {
			t.Errorf("with the high bits %#x, these are refused: %#x", high, got)
		}
	}
	if got := refusedIoctls(0, "CAP_SYS_ADMIN"); got != nil {
		t.Errorf("with CAP_SYS_ADMIN, these are refused: %#x", got)
	}
}
