package keys

import (
	"context"
	"fmt"
	"os"

	"github.com/keelson-os/keelson/api/kernelargs"
	"github.com/keelson-os/keelson/cli/infile"
	"github.com/keelson-os/keelson/cli/outfile"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/image/installerimage"
	"github.com/keelson-os/keelson/image/signing"
	"github.com/keelson-os/keelson/image/update"
	"github.com/keelson-os/keelson/storage/disk"
)

// Arguments are the kernel arguments to sign a file with. An empty list takes out those that the file has.
type Arguments struct{ List []string }

// Sign signs an update, or the boot files of a disk image, with the home's image key. The paths may be the same.
// With nil, the file keeps its kernel arguments.
func Sign(ctx context.Context, home state.Home, u ui.UI, from, to string, arguments *Arguments) error {
	key, err := ImageKey(home)
	if err != nil {
		return err
	}
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	sign := signUpdate
	if disk.CheckImage(in) == nil {
		sign = signImage
	}
	if err := sign(ctx, u, in, to, key, arguments); err != nil {
		return err
	}
	u.Progress(to + " is signed. For Secure Boot, firmware must trust " + home.ImageCertificateFile() + ".")
	if arguments != nil {
		u.Progress("Its kernel arguments are " + kernelargs.Text(arguments.List))
	}
	return nil
}

// signImage refuses a disk that a machine has run from: the result is a new image, with none of that node's data.
func signImage(ctx context.Context, u ui.UI, in *os.File, to string, key signing.Key, arguments *Arguments) error {
	if !installerimage.IsUnusedImage(in) {
		return fmt.Errorf("%s is the disk of a node, with its data; sign the image that it was made from", in.Name())
	}
	return outfile.Write(ctx, u, to, outfile.DiskImage(), func(out *os.File) error {
		image, err := installerimage.Read(in)
		if err == nil && arguments != nil {
			image, err = image.WithArguments(arguments.List)
		}
		if err != nil {
			return err
		}
		signed, err := image.Signed(key)
		if err != nil {
			return err
		}
		return signed.Write(out)
	})
}

func signUpdate(ctx context.Context, u ui.UI, in *os.File, to string, key signing.Key, arguments *Arguments) error {
	file, err := update.Open(infile.FromStart(in))
	if err == nil && arguments != nil {
		err = file.SetArguments(arguments.List)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", in.Name(), err)
	}
	return outfile.Write(ctx, u, to, outfile.Update(), func(out *os.File) error { return file.Sign(out, key) })
}
