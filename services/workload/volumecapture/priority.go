package volumecapture

import (
	"errors"
	"os"
	"strconv"
)

const (
	// maxMemory limits the child together with the page cache that it fills, so that reading a volume does not push the
	// pods' own data out. The child itself needs about a third.
	maxMemory = 256 << 20
	// The system's cgroup and the pods' have weights of about 100, or more on a large machine. The child gives way to
	// them, except while pods wait for it.
	lowWeight, pausedWeight = "20", "400"
)

// A childCgroup is the directory of the child's cgroup. It is "" in namespaces, where there is none.
// It outlasts the child, so that the page cache of all captures together stays within its limit.
type childCgroup string

func (c childCgroup) prepare() error {
	if c == "" {
		return nil
	}
	if err := os.MkdirAll(string(c), 0o755); err != nil {
		return err
	}
	return writeSetting(string(c), "memory.max", strconv.Itoa(maxMemory))
}

func (c childCgroup) setWeight(weight string) error {
	if c == "" {
		return nil
	}
	cpuErr := writeSetting(string(c), "cpu.weight", weight)
	diskErr := writeSetting(string(c), "io.weight", weight)
	return errors.Join(cpuErr, diskErr)
}
