package provision

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/kernelargs"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/infile"
	"github.com/keelson-os/keelson/cli/keys"
	"github.com/keelson-os/keelson/cli/outfile"
	"github.com/keelson-os/keelson/image/installerimage"
)

// PlatformOptions are the flags of "keelson media --platform".
type PlatformOptions struct {
	Platform config.Platform
	// Image is the path of the disk image, or "" for the one beside this program.
	Image string
	// ConfigFile and Group pick the kernel arguments, as for [ArgumentsToSign].
	ConfigFile, Group string
}

// WritePlatformDisk writes the file that a platform imports. It is signed, and holds no seed.
func WritePlatformDisk(ctx context.Context, cluster conn.Cluster, path string, o PlatformOptions) error {
	format, err := installerimage.FormatFor(o.Platform)
	if err != nil {
		return err
	}
	key, err := keys.ImageKey(cluster.Home)
	if err != nil {
		return err
	}
	arguments, err := o.arguments(ctx, cluster)
	if err != nil {
		return err
	}
	image, err := readSharedImage(o.Image, path)
	if err != nil {
		return err
	}
	if arguments != nil {
		cluster.UI.Progress("The image's kernel arguments are " + kernelargs.Text(arguments.List))
		if image, err = image.WithArguments(arguments.List); err != nil {
			return err
		}
	}
	if image, err = image.Signed(key); err != nil {
		return err
	}
	write := func(f *os.File) error { return image.WriteAs(f, format) }
	if err := outfile.Write(ctx, cluster.UI, path, outfile.PlatformDisk(), write); err != nil {
		return err
	}
	const text = `%s is %s, of %d GiB. Import it, and give each machine what "keelson user-data" prints.`
	cluster.UI.Progress(fmt.Sprintf(text, path, format.Name, installerimage.PlatformDiskGiB))
	if !strings.HasSuffix(path, format.Ending) {
		cluster.UI.Progress("An importer may want its name to end in " + format.Ending + ".")
	}
	return nil
}

// arguments is [ArgumentsToSign], but refuses a configuration that the platform's first node would refuse.
func (o PlatformOptions) arguments(ctx context.Context, cluster conn.Cluster) (*keys.Arguments, error) {
	if o.ConfigFile == "" {
		return ArgumentsToSign(ctx, cluster, "", o.Group)
	}
	settings, err := infile.Config(o.ConfigFile)
	if err != nil {
		return nil, err
	}
	const forControllers = true // the disk serves every role
	if err := settings.Cluster.Kubernetes.CheckPlatform(o.Platform, forControllers); err != nil {
		return nil, fmt.Errorf("%s: %w", o.ConfigFile, err)
	}
	return argumentsIn(settings, o.ConfigFile, strings.ToLower(cluster.Node), strings.ToLower(o.Group))
}

// readSharedImage reads an image for any number of machines to boot. It must not be the file that is to be written.
func readSharedImage(named, output string) (installerimage.Image, error) {
	path, err := FindImage(named)
	if err != nil {
		return installerimage.Image{}, err
	}
	f, err := os.Open(path)
	if err != nil {
		return installerimage.Image{}, err
	}
	defer f.Close()
	if isAt(f, output) {
		return installerimage.Image{}, fmt.Errorf("%s is the image that is read; name another file to write", output)
	}
	image, err := installerimage.Read(f)
	switch {
	case err != nil:
		return image, err
	case !installerimage.IsUnusedImage(f):
		return image, fmt.Errorf("%s is the disk of a node; use the image that it was made from", path)
	case image.HasSeed():
		return image, fmt.Errorf("%s holds a seed, which every machine would get; use an image without one", path)
	}
	return image, nil
}

func isAt(f *os.File, path string) bool {
	open, err := f.Stat()
	if err != nil {
		return false
	}
	named, err := os.Stat(path)
	return err == nil && os.SameFile(open, named)
}
