package localcluster

import (
	"fmt"
	"path/filepath"
	"runtime"

	"github.com/keelson-os/keelson/cli/localcluster/driver"
	"github.com/keelson-os/keelson/cli/localcluster/namespaces"
	"github.com/keelson-os/keelson/cli/localcluster/qemu"
)

// A DriverName says what runs a cluster's machines.
type DriverName string

// The drivers. A cluster that names none has QEMU.
const (
	QEMU       DriverName = "qemu"
	Namespaces DriverName = "namespaces"
)

// acceleratorFile lies beside the cluster's directory, so that the next cluster finds it.
const acceleratorFile = "accelerator.json"

// OpenDriver returns the driver for a cluster in dir, which need not exist.
// The program is the keelson command, which a driver may start again.
func OpenDriver(name DriverName, dir, program string) (driver.Driver, error) {
	if runtime.GOOS != "linux" {
		return nil, fmt.Errorf(`local clusters need Linux, and this is %s; `+
			`"keelson media" makes a disk for a virtual machine`, runtime.GOOS)
	}
	switch name {
	case QEMU:
		return qemu.Driver{AcceleratorFile: filepath.Join(filepath.Dir(dir), acceleratorFile)}, nil
	case Namespaces:
		return namespaces.New(program), nil
	default:
		return nil, fmt.Errorf("there is no driver %q; there are %s and %s", name, QEMU, Namespaces)
	}
}
