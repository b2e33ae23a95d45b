//go:build !linux

package namespaces

import "github.com/keelson-os/keelson/localcluster/driver"

// New returns nil, since only Linux has namespaces.
func New(string) driver.Driver { return nil }

// Main is never called here.
func Main() {}

// HasWireGuard is never true here.
func HasWireGuard() bool { return false }
