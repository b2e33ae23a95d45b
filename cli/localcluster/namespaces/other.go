//go:build !linux

package namespaces

import (
	"os"

	"github.com/keelson-os/keelson/cli/localcluster/driver"
)

// New returns nil, since only Linux has namespaces.
func New(string) driver.Driver { return nil }

// Main is never called here.
func Main() {}

// HasWireGuard is never true here.
func HasWireGuard() bool { return false }

// RemoveAll is [os.RemoveAll] here.
func RemoveAll(_, dir string) error { return os.RemoveAll(dir) }
