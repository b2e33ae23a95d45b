package platform

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/keelson-os/keelson/api/config"
)

// cloudFiles returns one of the files that a platform writes for cloud-init, or [fs.ErrNotExist].
type cloudFiles func(name string) ([]byte, error)

func filesOn(volume fs.FS) cloudFiles {
	return func(name string) ([]byte, error) {
		f, err := volume.Open(name)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		data, err := io.ReadAll(io.LimitReader(f, maxAnswer+1))
		if len(data) > maxAnswer {
			return nil, fmt.Errorf("%s has more than %d bytes", name, maxAnswer)
		}
		return data, err
	}
}

// optional returns nothing for a file that is not there.
func (files cloudFiles) optional(name string) ([]byte, error) {
	data, err := files(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// userData takes an empty file for none.
func (files cloudFiles) userData(name string) ([]byte, error) {
	data, err := files(name)
	if err == nil && len(data) == 0 {
		return nil, fs.ErrNotExist
	}
	return data, err
}

// fromVolume returns what read makes of the first volume with the label that it does not fail on.
func fromVolume[T any](
	ctx context.Context, m Machine, label string, read func(cloudFiles) (T, error),
) (result T, err error) {
	err = m.Volume(ctx, label, func(volume fs.FS) (err error) {
		result, err = read(filesOn(volume))
		return err
	})
	return result, err
}

// takeNetwork sets the network from a file. One that cannot be used does not hold the machine up, since the file may
// be meant for another system, and the configuration may have settings of its own.
func (i *Instance) takeNetwork(name string, data []byte, parse func([]byte) (config.Network, []string, error)) {
	network, ignored, err := parse(data)
	if err != nil {
		i.NetworkUnreadable = true
		ignored = []string{fmt.Sprintf("all of %s: %v", name, err)}
	}
	i.Network, i.Ignored = network, append(i.Ignored, ignored...)
}
