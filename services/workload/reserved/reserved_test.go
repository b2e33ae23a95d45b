package reserved

import "testing"

func TestEveryMachineKeepsSomeAndLeavesPodsSome(t *testing.T) {
	for _, controller := range []bool{false, true} {
		var smaller Resources
		for memory := int64(320 * mib); memory < 4096*gib; memory *= 2 {
			machine := Resources{memory, 1000 * (1 + memory/(8*gib)), memory / (128 << 10), 10 * memory}
			system, margin := machine.System(controller), machine.Margin()
			if left := machine.Memory - system.Memory - margin.Memory; left < machine.Memory/4 ||
				system.Memory < 96*mib ||
				system.Memory < smaller.Memory {
				t.Errorf("of %d MiB, the system has %d and pods %d", memory/mib, system.Memory/mib, left/mib)
			}
			if margin.PIDs <= system.PIDs || system.PIDs <= smaller.PIDs || system.Disk <= smaller.Disk ||
				system.MilliCPU > machine.MilliCPU/5 {
				t.Errorf("of %+v, the system has %+v, and the margin is %+v", machine, system, margin)
			}
			smaller = system
		}
	}
}
