package containerd

import (
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// The low 16 bits of FS_IOC_SETFLAGS, in both of its sizes, and of FS_IOC_FSSETXATTR. With those a file's owner
// can change its project, or keep a directory's new files from inheriting it, and needs no capability for either.
const (
	setFlags      = 'f'<<8 | 2
	setAttributes = 'X'<<8 | 32
)

// keepInQuota takes the ioctls that lead out of a project quota from a seccomp profile that allows all ioctls,
// as containerd's default does. A container that may mount filesystems is trusted with them.
func keepInQuota(spec *specs.Spec) {
	if spec.Linux == nil || spec.Linux.Seccomp == nil || spec.Linux.Seccomp.DefaultAction != specs.ActErrno {
		return
	}
	if p := spec.Process; p != nil && p.Capabilities != nil &&
		slices.Contains(p.Capabilities.Bounding, "CAP_SYS_ADMIN") {
		return
	}
	profile, allowed := spec.Linux.Seccomp, false
	for i, rule := range profile.Syscalls {
		if at := slices.Index(rule.Names, "ioctl"); at >= 0 && rule.Action == specs.ActAllow && len(rule.Args) == 0 {
			profile.Syscalls[i].Names = slices.Delete(rule.Names, at, at+1)
			allowed = true
		}
	}
	if !allowed {
		return
	}
	for _, request := range allBut(0, 0, setFlags, setAttributes) {
		rule := specs.LinuxSyscall{
			Names:  []string{"ioctl"},
			Action: specs.ActAllow,
			Args:   []specs.LinuxSeccompArg{request},
		}
		profile.Syscalls = append(profile.Syscalls, rule)
	}
}

// allBut returns conditions, one of which holds for every request whose low 16 bits are none of refused, among
// those that have the given value in the bits of mask. A profile can only allow, and "not equal" will not do:
// it compares 64 bits, of which the kernel reads 32.
func allBut(mask, value uint64, refused ...uint64) []specs.LinuxSeccompArg {
	switch {
	case !slices.ContainsFunc(refused, func(r uint64) bool { return r&mask == value }):
		return []specs.LinuxSeccompArg{{Index: 1, Op: specs.OpMaskedEqual, Value: mask, ValueTwo: value}}
	case mask == 0xffff:
		return nil
	}
	wider := mask>>1 | 0x8000
	return append(allBut(wider, value, refused...), allBut(wider, value|(wider^mask), refused...)...)
}
