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

	"github.com/keelson-os/keelson/image/medium"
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
	cmd := command("sign FILE", "Sign an update, or a disk image's boot files, with the image key", func(_ context.Context, args []string) error {
		key, err := c.imageKey()
		if err != nil {
			return err
		}
		in, err := os.Open(args[0])
		if err != nil {
			return err
		}
		defer in.Close()
		if err := produce(cmp.Or(to, args[0]), func(out *os.File) error { return signFile(in, out, key) }); err != nil {
			return err
		}
		progress(cmp.Or(to, args[0]) + " is signed. For Secure Boot, firmware must trust " + c.home.ImageCertificateFile() + ".")
		return nil
	})
	cmd.Flags().StringVar(&to, "to", "", "write this file, and leave FILE as it is")
	return cmd
}

func signFile(in, out *os.File, key signing.Key) error {
	if disk.CheckImage(in) == nil {
		image, err := medium.Read(in)
		if err == nil {
			image, err = image.Signed(key)
		}
		if err != nil {
			return err
		}
		return image.Write(out)
	}
	u, err := update.Open(fromStart(in))
	if err != nil {
		return named(in.Name(), err)
	}
	return u.Sign(out, key)
}
