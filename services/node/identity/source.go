package identity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/api/textfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/storage/drives"
	"github.com/keelson-os/keelson/storage/esp"
)

// A Source returns an encoded seed, or [fs.ErrNotExist].
type Source func(ctx context.Context) ([]byte, error)

// Search is the outcome of looking for a seed.
type Search struct {
	Seed seed.Seed
	Err  error
}

const adoptionHint = "the console shows a code to adopt this machine with"

var (
	errNoSeed      = reason.NoSeed.New("no seed was found; " + adoptionHint)
	errCloudConfig = reason.NoSeed.New(
		"the cidata volume holds another system's cloud-config, which is ignored; " + adoptionHint)
)

func (s Source) search(ctx context.Context) Search {
	data, err := s(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		return Search{Err: errNoSeed}
	}
	if err != nil {
		return Search{Err: cmp.Or(reason.Of(err), reason.SeedUnusable).Wrap(err)}
	}
	parsed, err := seed.Parse(data)
	return Search{Seed: parsed, Err: reason.SeedUnusable.Wrap(err)}
}

// Service returns the service "seed". It does not need the state partition, so the node API learns who the owner is
// even when that cannot be read. Finding no seed is no failure, since a node that has an identity needs none.
func (s Source) Service(devices graph.Key, out *graph.Value[Search]) graph.Service {
	return graph.Service{
		Name:        "seed",
		Description: "Looks for the seed, which tells a new machine its cluster",
		Needs:       graph.Keys(devices),
		Provides:    graph.Keys(out),
		Run: func(ctx context.Context) error {
			out.Provide(ctx, s.search(ctx))
			return nil
		},
	}
}

// Devices returns a source that looks in QEMU's fw_cfg, then on the EFI system partition, and then on volumes that are
// labelled cidata.
func Devices(reaper *process.Reaper, boot *esp.Partition) Source {
	return firstOf(fromFirmware, fromESP(boot), fromVolumes(reaper, "cidata"), fromVolumes(reaper, "CIDATA"))
}

// firstOf asks each source in turn, until one has a seed or fails for another reason than having none.
func firstOf(sources ...Source) Source {
	return func(ctx context.Context) ([]byte, error) {
		for _, source := range sources {
			if data, err := source(ctx); !errors.Is(err, fs.ErrNotExist) {
				return data, err
			}
		}
		return nil, fs.ErrNotExist
	}
}

func fromFirmware(context.Context) ([]byte, error) {
	return readSeed("/sys/firmware/qemu_fw_cfg/by_name/" + seed.FirmwareItem + "/raw")
}

func fromESP(boot *esp.Partition) Source {
	return func(context.Context) (data []byte, err error) {
		err = boot.Read(func(dir string) (err error) {
			data, err = readSeed(filepath.Join(dir, seed.FileName))
			return err
		})
		return data, err
	}
}

// fromVolumes tries every volume with the label, since a hypervisor may add one of its own. If none has a seed, it
// returns the error of the last. It looks only at the machine's own drives: a pod chooses what its volume holds.
func fromVolumes(reaper *process.Reaper, label string) Source {
	return func(ctx context.Context) ([]byte, error) {
		own := drives.OwnDevices()
		if len(own) == 0 { // blkid would then look at all
			return nil, fs.ErrNotExist
		}
		args := []string{"--cache-file", os.DevNull, "--output", "device", "--match-token", "LABEL=" + label}
		devices, _ := reaper.Run(ctx, nil, "blkid", append(args, own...)...) // it fails when nothing matches
		lastErr := fs.ErrNotExist
		for device := range strings.FieldsSeq(string(devices)) {
			data, err := readVolume(device)
			if err == nil {
				return data, nil
			}
			lastErr = err
		}
		return nil, lastErr
	}
}

func readVolume(device string) ([]byte, error) {
	if err := os.MkdirAll(layout.SeedMount, 0o700); err != nil {
		return nil, err
	}
	const flags = unix.MS_RDONLY | unix.MS_NOEXEC | unix.MS_NODEV
	err := unix.Mount(device, layout.SeedMount, "iso9660", flags, "")
	if err != nil {
		err = unix.Mount(device, layout.SeedMount, "vfat", flags, "")
	}
	if err != nil {
		return nil, fmt.Errorf("look for a seed on %s: %w", device, err)
	}
	data, readErr := readCloudData(layout.SeedMount)
	unmountErr := unix.Unmount(layout.SeedMount, 0)
	return data, errors.Join(readErr, unmountErr)
}

// readCloudData also takes a seed as user-data, which is all that some hypervisors let one set.
func readCloudData(dir string) ([]byte, error) {
	data, err := readSeed(filepath.Join(dir, seed.FileName))
	if !errors.Is(err, fs.ErrNotExist) {
		return data, err
	}
	data, err = readSeed(filepath.Join(dir, "user-data"))
	if err != nil {
		return nil, err
	}
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, err
	}
	if !strings.HasPrefix(strings.TrimSpace(string(text)), "{") {
		return nil, errCloudConfig
	}
	return data, nil
}

// readSeed reads one byte more than a seed may have, so that parsing can tell that it is too long.
func readSeed(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, seed.MaxSize+1))
}
