package configrollout

import (
	"slices"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// withNewKernelArguments names the members whose boot files a change leaves out of date. Only the CLI can sign those.
func withNewKernelArguments(members []*membership.Member, from, to *config.File) []string {
	var names []string
	for _, m := range members {
		if !slices.Equal(from.Settings(m.Name, m.Group).BootArguments(), to.Settings(m.Name, m.Group).BootArguments()) {
			names = append(names, m.Name)
		}
	}
	return names
}
