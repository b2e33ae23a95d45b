package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/image/installerimage"
	"github.com/keelson-os/keelson/image/signing"
	"github.com/keelson-os/keelson/image/update"
	"github.com/keelson-os/keelson/storage/disk"
)

func (c *cli) initKeys() *cobra.Command {
	var key, certificate string
	cmd := command("init", "Make the owner's keys, unless this home has them", func(context.Context, []string) error {
		unlock, err := c.home.Lock()
		if err != nil {
			return err
		}
		defer unlock()
		if key != "" {
			if err := c.home.ImportImageKey(key, certificate); err != nil {
				return err
			}
		}
		if _, err := c.owner(); err != nil {
			return err
		}
		progress("The keys are in " + filepath.Dir(c.home.RecoveryFile()) + ".")
		return nil
	})
	cmd.Flags().StringVar(&key, "image-key", "", "use this RSA key, such as your Secure Boot db key, as the image key")
	cmd.Flags().StringVar(&certificate, "image-certificate", "", "its certificate, in PEM or DER")
	cmd.MarkFlagsRequiredTogether("image-key", "image-certificate")
	return cmd
}

func (c *cli) imageKey() (signing.Key, error) {
	key, err := c.home.ImageKey()
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf(`%s has no image key; use the owner's home, or for a new cluster run "keelson init"`, c.home)
	}
	return key, err
}

func (c *cli) sign() *cobra.Command {
	var to string
	const short = "Sign an update, or a disk image's boot files, with the image key"
	cmd := command("sign FILE", short, func(ctx context.Context, args []string) error {
		key, err := c.imageKey()
		if err != nil {
			return err
		}
		in, err := os.Open(args[0])
		if err != nil {
			return err
		}
		defer in.Close()
		path := cmp.Or(to, args[0])
		if disk.CheckImage(in) == nil {
			err = c.signImage(ctx, in, path, key)
		} else {
			err = c.signUpdate(ctx, in, path, key)
		}
		if err != nil {
			return err
		}
		progress(path + " is signed. For Secure Boot, firmware must trust " + c.home.ImageCertificateFile() + ".")
		return nil
	})
	cmd.Flags().StringVar(&to, "to", "", "write this file, and leave FILE as it is")
	return cmd
}

// signImage refuses a disk that a machine has run from: the result is a new image, with none of that node's data.
func (c *cli) signImage(ctx context.Context, in *os.File, path string, key signing.Key) error {
	if !installerimage.IsUnusedImage(in) {
		return fmt.Errorf("%s is the disk of a node, with its data; sign the image that it was made from", in.Name())
	}
	return c.produce(ctx, path, imageKind(), func(out *os.File) error {
		image, err := installerimage.Read(in)
		if err != nil {
			return err
		}
		if image, err = image.Signed(key); err != nil {
			return err
		}
		return image.Write(out)
	})
}

func (c *cli) signUpdate(ctx context.Context, in *os.File, path string, key signing.Key) error {
	u, err := update.Open(fromStart(in))
	if err != nil {
		return named(in.Name(), err)
	}
	return c.produce(ctx, path, updateKind(), func(out *os.File) error { return u.Sign(out, key) })
}
