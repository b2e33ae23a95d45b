package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/localcluster/driver"
)

const driverUsage = "what runs a new local cluster: qemu or namespaces (default: $" + driverVariable + ", or else qemu)"

// newDriver is the one that a new cluster gets.
func (o upOptions) newDriver() localcluster.DriverName {
	return localcluster.DriverName(cmp.Or(o.driver, os.Getenv(driverVariable), string(localcluster.QEMU)))
}

func (c *cli) openDriver(name localcluster.DriverName) (driver.Driver, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	return localcluster.OpenDriver(name, c.home.Path(localDir), self)
}

// checkDriver refuses what the cluster's driver, or a new cluster's, cannot do on this host.
// A cluster that exists keeps its driver, whichever the environment names.
func (c *cli) checkDriver(o upOptions) error {
	name := o.newDriver()
	local, err := openLocal(c.home.Path(localDir))
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case o.driver != "" && name != local.Driver:
		return fmt.Errorf(`the cluster in %s has the driver %s; for one with %s, `+
			`use another --context, or run "keelson down --delete"`, c.home, local.Driver, name)
	default:
		name = local.Driver
	}
	d, err := c.openDriver(name)
	if err != nil {
		return err
	}
	if name == localcluster.Namespaces {
		if o.memory != 0 || o.workerMemory != 0 {
			return errors.New("machines in namespaces share the host's memory; " +
				"--memory and --worker-memory need the driver qemu")
		}
		if !c.clock.at.IsZero() {
			return errors.New("machines in namespaces have the host's clock; --clock needs the driver qemu")
		}
	}
	return d.CheckHost()
}

// avoidWireGuard is for nodes that share a kernel which has none.
func avoidWireGuard(k *config.Kubernetes) error {
	switch k.PodNetwork {
	case config.PodNetworkWireGuard:
		return errors.New("kubernetes.podNetwork is wireguard, which this host's kernel lacks; " +
			"leave it out, or use the driver qemu")
	case "":
		progress("This host's kernel has no WireGuard, so the pod network is routed.")
		k.PodNetwork = config.PodNetworkRouted
	}
	return nil
}
