// Package namespaces is the driver that runs a local cluster's machines in namespaces of the host's own kernel.
package namespaces

import "github.com/keelson-os/keelson/localcluster/driver"

// New returns the driver.
func New(string) driver.Driver { return nil }
