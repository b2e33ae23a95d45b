package identity

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/api/textfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/storage/esp"
)

// A Source returns an encoded seed, or [fs.ErrNotExist].
type Source func(ctx context.Context) ([]byte, error)

// Search is the outcome of looking for a seed.
type Search struct {
	Seed seed.Seed
	Err  error
}

func (s Source) search(ctx context.Context) Search {
	data, err := s(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		return Search{Err: errors.New("no seed was found; the console shows a code to adopt this machine with")}
	} else if err != nil {
		return Search{Err: err}
	}
	parsed, err := seed.Parse(data)
	return Search{parsed, err}
}

// Service is the service "seed". It does not need the state partition, so the
// node API learns who the owner is even when that cannot be read. Finding no
// seed is no failure, since a node that has an identity needs none.
func (s Source) Service(devices graph.Key, out *graph.Value[Search]) graph.Service {
	return graph.Service{
		Name:     "seed",
		Needs:    graph.Keys(devices),
		Provides: graph.Keys(out),
		Run: func(ctx context.Context) error {
			out.Provide(ctx, s.search(ctx))
			return nil
		},
	}
}

// Devices looks in QEMU's fw_cfg, on the EFI system partition, and on volumes labelled cidata.
func Devices(reaper *process.Reaper, boot *esp.Partition) Source {
	return func(ctx context.Context) ([]byte, error) {
		data, err := readSeed("/sys/firmware/qemu_fw_cfg/by_name/" + seed.FirmwareItem + "/raw")
		if errors.Is(err, fs.ErrNotExist) {
			err = boot.Read(func(dir string) (err error) {
				data, err = readSeed(filepath.Join(dir, seed.FileName))
				return err
			})
		}
		for _, label := range []string{"cidata", "CIDATA"} {
			if !errors.Is(err, fs.ErrNotExist) {
				break
			}
			// blkid fails when nothing matches.
			devices, _ := reaper.Run(
				ctx,
				nil,
				"blkid",
				"--cache-file",
				os.DevNull,
				"--output",
				"device",
				"--match-token",
				"LABEL="+label,
			)
			for device := range strings.FieldsSeq(string(devices)) { // a hypervisor may add one of its own
				if data, err = readVolume(device); err == nil {
					break
				}
			}
		}
		return data, err
	}
}

func readVolume(device string) ([]byte, error) {
	if err := os.MkdirAll(layout.SeedMount, 0o700); err != nil {
		return nil, err
	}
	var err error
	for _, kind := range []string{"iso9660", "vfat"} {
		if err = unix.Mount(
			device,
			layout.SeedMount,
			kind,
			unix.MS_RDONLY|unix.MS_NOEXEC|unix.MS_NODEV,
			"",
		); err == nil {
			data, err := readCloudData(layout.SeedMount)
			unmounted := unix.Unmount(layout.SeedMount, 0)
			return data, errors.Join(err, unmounted)
		}
	}
	return nil, fmt.Errorf("look for a seed on %s: %w", device, err)
}

var errCloudConfig = errors.New(
	"the cidata volume holds another system's cloud-config, which is ignored; the console shows a code to adopt this machine with",
)

// readCloudData also takes a seed as user-data, which is all that some hypervisors let one set.
func readCloudData(dir string) ([]byte, error) {
	data, err := readSeed(filepath.Join(dir, seed.FileName))
	if !errors.Is(err, fs.ErrNotExist) {
		return data, err
	}
	if data, err = readSeed(filepath.Join(dir, "user-data")); err != nil {
		return nil, err
	}
	text, err := textfile.Decode(data)
	if err == nil && !strings.HasPrefix(strings.TrimSpace(string(text)), "{") {
		return nil, errCloudConfig
	}
	return data, err
}

func readSeed(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, seed.MaxSize+1))
}
