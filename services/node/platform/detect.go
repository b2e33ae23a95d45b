package platform

import (
	"context"
	"io/fs"
	"slices"

	"github.com/keelson-os/keelson/api/config"
)

// detect returns [config.Metal] for a machine that no provider knows. What the firmware says comes first, since a
// volume can be attached to a machine anywhere.
func detect(ctx context.Context, providers []Provider, m Machine) config.Platform {
	if found := detectByFirmware(ctx, providers, m); found != config.Metal {
		return found
	}
	return firstToDetect(ctx, providers, m)
}

func detectByFirmware(ctx context.Context, providers []Provider, m Machine) config.Platform {
	m.Volume = func(context.Context, string, func(fs.FS) error) error { return fs.ErrNotExist }
	return firstToDetect(ctx, providers, m)
}

func firstToDetect(ctx context.Context, providers []Provider, m Machine) config.Platform {
	if i := slices.IndexFunc(providers, func(p Provider) bool { return p.Detect(ctx, m) }); i >= 0 {
		return providers[i].Platform()
	}
	return config.Metal
}
