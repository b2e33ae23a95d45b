// Package sysctls loads the kernel modules and sets the kernel parameters that the configuration names.
package sysctls

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/kernel/sysctl"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// Service returns the service "tuning". A sysctl that leaves the configuration gets its original value back. A module
// stays loaded.
func Service(drivers *graph.Value[*modules.Index], wanted *graph.Value[nodeconfig.Kernel]) graph.Service {
	params := &parameters{get: sysctl.Get, set: sysctl.Set, original: map[string]string{}}
	run := func(ctx context.Context) error {
		if err := apply(drivers.Get(ctx), params, wanted.Get(ctx)); err != nil {
			return err
		}
		graph.Ready(ctx)
		return nil
	}
	return graph.Service{
		Name:        nodeconfig.KernelService,
		Description: "Loads the configured kernel modules and sets the sysctls",
		Reason:      reason.KernelSettingsFailed,
		Needs:       graph.Keys(drivers, wanted),
		Run:         run,
	}
}

// apply does all that it can, and returns every failure. The index is nil on a node in namespaces.
func apply(drivers *modules.Index, params *parameters, wanted nodeconfig.Kernel) error {
	var errs []error
	for _, name := range wanted.Modules { // first, since a module may bring parameters
		errs = append(errs, loadModule(drivers, name))
	}
	errs = append(errs, params.restoreAllBut(wanted.Sysctls))
	params.rememberOriginals(wanted.Sysctls)
	err := params.set(wanted.Sysctls)
	if drivers == nil && errors.Is(err, fs.ErrPermission) {
		err = fmt.Errorf("a node in namespaces cannot set the host's parameters: %w", err)
	}
	return errors.Join(append(errs, err)...)
}

func loadModule(drivers *modules.Index, name string) error {
	name = strings.ReplaceAll(name, "-", "_")
	if _, err := os.Stat("/sys/module/" + name); err == nil { // it is loaded, or built in
		return nil
	}
	if drivers == nil {
		return fmt.Errorf("the host has not loaded the module %s, and a node in namespaces cannot", name)
	}
	if len(drivers.Match(name)) == 0 {
		return fmt.Errorf("the image has no module %s", name)
	}
	return drivers.Load(name)
}

// parameters are the kernel's sysctls.
type parameters struct {
	get func(name string) (string, error)
	set func(values map[string]string) error
	// original has the value of each parameter from before the configuration first set it.
	original map[string]string
}

func (p *parameters) rememberOriginals(wanted map[string]string) {
	for name := range wanted {
		if _, known := p.original[name]; known {
			continue
		}
		if value, err := p.get(name); err == nil { // some can only be written
			p.original[name] = value
		}
	}
}

// restoreAllBut gives their original values back to the parameters that are not wanted any more.
func (p *parameters) restoreAllBut(wanted map[string]string) error {
	var errs []error
	for name, value := range p.original {
		if _, isWanted := wanted[name]; isWanted {
			continue
		}
		// One that is unchanged is left alone: if it could not be set, it cannot be set back either.
		if now, _ := p.get(name); now != value {
			errs = append(errs, p.set(map[string]string{name: value}))
		}
		delete(p.original, name)
	}
	return errors.Join(errs...)
}
