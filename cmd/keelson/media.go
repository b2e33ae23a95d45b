package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/cli/provision"
	"github.com/keelson-os/keelson/cli/ui"
)

func mediaCommand(g *globals) *cobra.Command {
	var o provision.InstallerOptions
	kinds := []string{provision.FormatUSB, provision.FormatISO, provision.FormatEFI, provision.FormatSeed}
	kind := format{allowed: kinds}
	var platform format
	var cmd *cobra.Command
	cmd = newCommand(spec{
		Use:   "media FILE",
		Short: "Write an installer image, or with --platform the disk that a cloud imports",
		Long: `The image is for a cluster's first node, or with --join for further ones. Write it to a USB stick, or
boot it as a CD or over the network. It installs Keelson on the machine's disk. It holds a secret that lets a
machine into the cluster, so guard it like a password.

With --platform, write instead the disk that a cloud or hypervisor imports. That holds no secret, and serves
all machines. It is signed with the image key, and takes only the kernel arguments from --config.`,
		Examples: []string{
			"keelson media first.img --config cluster.yaml",
			"# Pick the disk, and turn Secure Boot on",
			"keelson media first.iso --disk model='Samsung*' --disk size=500GB-2TB --enrol",
			"# Mirror the system on the machine's two disks of that size",
			"keelson media first.img --mirror --disk size=480GB",
			"# Any number of workers, by network boot",
			"keelson media more.efi --join --roles worker --wipe",
			"# Only the seed, for a virtual machine that boots a copy of the disk image",
			"keelson media seed.iso --format seed",
			"# The disk for a cloud",
			"keelson media keelson.tar.gz --platform gcp",
		},
		Run: func(ctx context.Context, args []string) error {
			if platform.chosen != "" {
				if err := checkPlatformFlags(cmd); err != nil {
					return err
				}
				return provision.WritePlatformDisk(ctx, g.conn(), args[0], provision.PlatformOptions{
					Platform:   config.Platform(platform.chosen),
					Image:      o.Image,
					ConfigFile: o.ConfigFile,
					Group:      o.Token.Group,
				})
			}
			if !o.Join && slices.ContainsFunc([]string{"roles", "group", "uses", "ttl"}, cmd.Flags().Changed) {
				return errors.New("--roles, --group, --uses and --ttl are for an installer image with --join")
			}
			o.Format = kind.chosen
			if err := provision.WriteInstallerImage(ctx, g.conn(), args[0], o); err != nil {
				return err
			}
			for _, line := range o.Preconditions(args[0], g.home) {
				g.ui().Progress(line)
			}
			g.ui().Progress(afterMedia(args[0], o))
			return nil
		},
	})
	cmd.Flags().Var(&kind, "format", "usb, iso, efi for network boot, or seed: a cidata CD for a copy of the disk "+
		"image (default: by FILE's ending, .img, .iso or .efi)")
	addMediaFlags(cmd, &o)
	addPlatformFlag(cmd, &platform)
	return cmd
}

func addMediaFlags(cmd *cobra.Command, o *provision.InstallerOptions) {
	flags := cmd.Flags()
	flags.StringVar(&o.Image, "image", "", "the disk image (default: keelson-amd64.raw beside this command)")
	flags.StringVar(&o.ConfigFile, "config", "", "a new cluster's configuration")
	flags.StringVar(&o.Name, "name", "", "the node's name (default: from a Node document that claims the machine, "+
		"or else "+provision.FirstController+", or with --join a random one)")
	flags.StringArrayVar(&o.Disk, "disk", nil,
		"install on the disk with this serial=, wwn=, model= or size=; it can be repeated (default: the only disk)")
	flags.BoolVar(&o.Mirror, "mirror", false, "install on two disks that mirror each other; both must match --disk")
	flags.StringArrayVar(&o.SecondDisk, "second-disk", nil,
		"install a mirror, and pick its second disk as --disk picks the first")
	flags.BoolVar(&o.Wipe, "wipe", false,
		"overwrite the disk even if it holds data, unless that may be a node with this home's keys")
	flags.BoolVar(&o.Reinstall, "reinstall", false,
		"overwrite even a node with this home's keys, unless this very image installed it")
	flags.BoolVar(&o.Enrol, "enrol", false,
		"turn Secure Boot on with the image key; the firmware must be in setup mode")
	flags.StringArrayVar(&o.Trust, "trust", nil,
		"with --enrol, a file of further certificates for the firmware to trust, such as that of option ROMs")
	flags.BoolVar(&o.Join, "join", false, "join this home's cluster")
	flags.StringSliceVar(&o.Token.Roles, "roles", []string{config.Worker},
		"what machines join as: controller, worker or controller,worker")
	flags.StringVar(&o.Token.Group, "group", "", "put the machines that join in this one of the configuration's groups")
	flags.Int32Var(&o.Token.Uses, "uses", 100, "how many machines can join")
	o.Token.TTL = 30 * 24 * time.Hour
	flags.Var((*duration)(&o.Token.TTL), "ttl", "for how long machines can join, up to 365d")
	cmd.MarkFlagsMutuallyExclusive("config", "join")
}

// afterMedia says what to do with an installer image.
func afterMedia(path string, o provision.InstallerOptions) string {
	if o.Join {
		const text = "Up to %d machines can join with %s, for %s. Guard it like a password."
		return fmt.Sprintf(text, o.Token.Uses, path, ui.Duration(o.Token.TTL))
	}
	return `Start one machine from ` + path + `, then run "keelson adopt ADDRESS". Guard the file like a password.`
}
