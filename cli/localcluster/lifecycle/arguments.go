package lifecycle

import (
	"context"
	"errors"
	"os"

	"github.com/keelson-os/keelson/cli/configchange"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/image/installerimage"
)

// imageWith returns a disk image with these kernel arguments, and a function that removes it if it is a copy.
// Without arguments, and for machines that have no kernel of their own, it is the image itself.
func imageWith(driver localcluster.DriverName, image string, arguments []string) (string, func(), error) {
	if len(arguments) == 0 || driver == localcluster.Namespaces {
		return image, func() {}, nil
	}
	out, err := os.CreateTemp("", "keelson-*.raw")
	if err != nil {
		return "", nil, err
	}
	remove := func() { _ = os.Remove(out.Name()) } // it is only a temporary file
	if err := errors.Join(writeImage(out, image, arguments), out.Close()); err != nil {
		remove()
		return "", nil, err
	}
	return out.Name(), remove, nil
}

func writeImage(out *os.File, from string, arguments []string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	image, err := installerimage.Read(in)
	if err != nil {
		return err
	}
	image, err = image.WithArguments(arguments)
	if err != nil {
		return err
	}
	return image.Write(out)
}

// addMachines makes the machines of a running cluster's plans, each with the kernel arguments that are configured.
func (s startup) addMachines(ctx context.Context, plans []localcluster.Plan) error {
	if s.machines.Driver == localcluster.Namespaces {
		return s.machines.Add(ctx, plans...)
	}
	inForce, err := configchange.GetSettings(ctx, s.cluster)
	if err != nil {
		return err
	}
	settings, err := configchange.Parse(inForce)
	if err != nil {
		return err
	}
	for i, plan := range plans {
		image, remove, err := imageWith(s.machines.Driver, plan.Image, settings.Settings(plan.Name, "").BootArguments())
		if err != nil {
			return err
		}
		defer remove()
		plans[i].Image = image
	}
	return s.machines.Add(ctx, plans...)
}
