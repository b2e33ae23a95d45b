package identity

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/services/node/platform"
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

// metadataPatience is how long a new machine waits for its user data before it also offers to be adopted.
const metadataPatience = 3 * time.Minute

var errNoSeed = notASeed("no seed was found")

func (s Source) search(ctx context.Context) Search {
	data, err := s(ctx)
	if errors.Is(err, fs.ErrNotExist) && reason.Of(err) == "" {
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
			out.Provide(ctx, s.searchPatiently(ctx))
			return nil
		},
	}
}

// searchPatiently tries again while a metadata service fails, as each does until the network is up.
func (s Source) searchPatiently(ctx context.Context) Search {
	began, backoff := time.Now(), retry.Backoff{First: 500 * time.Millisecond, Max: 4 * time.Second}
	for {
		search := s.search(ctx)
		if reason.Of(search.Err) != reason.MetadataUnavailable || time.Since(began) > metadataPatience {
			return search
		}
		graph.Trouble(ctx, search.Err)
		if !backoff.Wait(ctx) {
			return search
		}
	}
}

// Devices returns a source that looks in QEMU's fw_cfg, then on the EFI system partition, then on volumes that are
// labelled cidata, and last in the platform's user data.
func Devices(boot *esp.Partition, cloud *platform.Tracker) Source {
	return firstOf(fromFirmware, fromESP(boot), fromVolumes(cloud.Machine.Volume), fromPlatform(cloud))
}

// firstOf asks each source in turn, until one has a seed or fails for another reason than having none. If none has a
// seed, it returns the first word on what was found instead.
func firstOf(sources ...Source) Source {
	return func(ctx context.Context) ([]byte, error) {
		var instead error
		for _, source := range sources {
			switch data, err := source(ctx); {
			case reason.Of(err) == reason.NoSeed:
				instead = cmp.Or(instead, err)
			case !errors.Is(err, fs.ErrNotExist):
				return data, err
			}
		}
		return nil, cmp.Or(instead, fs.ErrNotExist)
	}
}

func fromFirmware(context.Context) ([]byte, error) {
	return readSeed(os.DirFS("/sys/firmware/qemu_fw_cfg/by_name"), seed.FirmwareItem+"/raw")
}

func fromESP(boot *esp.Partition) Source {
	return func(context.Context) (data []byte, err error) {
		err = boot.Read(func(dir string) (err error) {
			data, err = readSeed(os.DirFS(dir), seed.FileName)
			return err
		})
		return data, err
	}
}

// fromVolumes tries every volume with the label, since a hypervisor may add one of its own.
func fromVolumes(volume platform.VolumeReader) Source {
	return func(ctx context.Context) (data []byte, err error) {
		err = volume(ctx, "cidata", func(files fs.FS) (err error) {
			data, err = readCloudData(files)
			return err
		})
		return data, err
	}
}

// readCloudData also takes a seed as user-data, which is all that some hypervisors let one set.
func readCloudData(files fs.FS) ([]byte, error) {
	data, err := readSeed(files, seed.FileName)
	if !errors.Is(err, fs.ErrNotExist) {
		return data, err
	}
	data, err = readSeed(files, "user-data")
	if err != nil {
		return nil, err
	}
	return unpack("the cidata volume", data)
}

func fromPlatform(cloud *platform.Tracker) Source {
	return func(ctx context.Context) ([]byte, error) {
		data, err := cloud.UserData(ctx)
		if err != nil {
			return nil, err
		}
		return unpack("the user data", data)
	}
}

// readSeed reads one byte more than a seed may have in any encoding, so that its caller can tell that it is too long.
func readSeed(files fs.FS, name string) ([]byte, error) {
	f, err := files.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, maxUserData+1))
}
