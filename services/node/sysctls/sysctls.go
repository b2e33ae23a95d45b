// Package sysctls loads the kernel modules and sets the kernel parameters that the configuration names.
package sysctls

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/kernel/sysctl"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// Service is the service "tuning".
func Service(drivers *graph.Value[*modules.Index], wanted *graph.Value[nodeconfig.Kernel]) graph.Service {
	before := map[string]string{} // what each parameter was until it was first set
	return graph.Service{
		Name:  nodeconfig.KernelService,
		Needs: graph.Keys(drivers, wanted),
		Run: func(ctx context.Context) error {
			k := wanted.Get(ctx)
			var errs []error
			for _, name := range k.Modules {
				errs = append(errs, load(drivers.Get(ctx), name))
			}
			for name, value := range before {
				if _, kept := k.Sysctls[name]; !kept {
					if now, _ := sysctl.Get(name); now != value { // one that could not be set cannot be set back either
						errs = append(errs, sysctl.Set(map[string]string{name: value}))
					}
					delete(before, name)
				}
			}
			for name := range k.Sysctls {
				if _, known := before[name]; !known {
					if value, err := sysctl.Get(name); err == nil { // some can only be written
						before[name] = value
					}
				}
			}
			err := sysctl.Set(k.Sysctls)
			if drivers.Get(ctx) == nil && errors.Is(err, fs.ErrPermission) {
				err = fmt.Errorf("a node in namespaces cannot set the host's parameters: %w", err)
			}
			if err := errors.Join(append(errs, err)...); err != nil {
				return err
			}
			graph.Ready(ctx)
			return nil
		},
	}
}

func load(drivers *modules.Index, name string) error {
	name = strings.ReplaceAll(name, "-", "_")
	if _, err := os.Stat("/sys/module/" + name); err == nil { // loaded, or built in
		return nil
	} else if drivers == nil {
		return fmt.Errorf("the host has not loaded the module %s, and a node in namespaces cannot", name)
	} else if len(drivers.Match(name)) == 0 {
		return fmt.Errorf("the image has no module %s", name)
	}
	return drivers.Load(name)
}
