package main

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

// disks lists a node's disks, and holds the commands that change one.
func (c *cli) disks() *cobra.Command {
	cmd := c.view(new(nodev1.InspectResponse).ProtoReflect().Descriptor().Fields().ByName("disks"))
	cmd.AddCommand(c.adoptDisk(), c.backUpDisk(), c.wipeDisk(), c.repairDisk())
	cmd.Args = cobra.NoArgs
	return cmd
}

// onOneNode is onNode, but in a cluster of several it does not pick one.
func (c *cli) onOneNode(ctx context.Context, use func(context.Context, *session) error) error {
	if c.stray.address == "" {
		if _, err := c.target(ctx); err != nil {
			return err
		}
	}
	return c.onNode(ctx, use)
}

func examineDisk(ctx context.Context, s *session, name string) (*nodev1.ExamineDiskResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return s.Machine().ExamineDisk(ctx, &nodev1.ExamineDiskRequest{Disk: name})
}

func (c *cli) adoptDisk() *cobra.Command {
	const short = "Take over a further disk of a lost or reinstalled node, with its volumes and any etcd data"
	return c.takesRecoveryKey(command("adopt NAME", short, func(ctx context.Context, args []string) error {
		return c.onOneNode(ctx, func(ctx context.Context, s *session) error {
			return adoptDisk(ctx, s, args[0], c.recoveryFile())
		})
	}))
}

func adoptDisk(ctx context.Context, s *session, name, keyFile string) error {
	found, err := examineDisk(ctx, s, name)
	if err != nil {
		return err
	}
	request := &nodev1.AdoptDiskRequest{Id: found.GetId()}
	switch {
	case found.GetOwn(): // an earlier try may have lost its answer
	case found.GetName() == "":
		return fmt.Errorf("%s has no further disk's partition table, so it cannot be adopted", found.GetDescription())
	case len(found.GetWrappedPassphrase()) == 0:
		return fmt.Errorf("%s has no recovery token that can be read; it opens only with its former system disk",
			found.GetDescription())
	default:
		if request.Passphrase, err = openPassphrase(keyFile, found.GetWrappedPassphrase()); err != nil {
			return fmt.Errorf("%w; --key names the recovery key of the cluster that the disk was in", err)
		}
	}
	reply, err := s.Machine().AdoptDisk(ctx, request)
	if err != nil {
		return err
	}
	name = found.GetName()
	progress(fmt.Sprintf(`%s: the disk %s is adopted; "keelson volumes list" shows its volumes.`, s.node.Name, name))
	if !reply.GetConfigured() {
		progress("Add " + name + " to this node's disks in the configuration, or the next boot does not mount it.")
	}
	if folders := reply.GetEtcdData(); len(folders) > 0 {
		progress(
			fmt.Sprintf(`Its etcd data is set aside, in %s. "keelson disks backup %s FILE" makes a backup of that.`,
				strings.Join(folders, " and "), name),
		)
	}
	return nil
}

func (c *cli) backUpDisk() *cobra.Command {
	request := &nodev1.BackUpDiskRequest{}
	const short = "Write a backup of the cluster whose etcd data was found on an adopted disk"
	cmd := command("backup NAME FILE", short, func(ctx context.Context, args []string) error {
		request.Name = args[0]
		return c.saveBackup(ctx, args[1], false, func(out io.Writer) error {
			return c.onOneNode(ctx, func(ctx context.Context, s *session) error {
				stream, err := s.Machine().BackUpDisk(ctx, request)
				return copyChunks(out, stream, err)
			})
		})
	})
	cmd.Flags().StringVar(&request.Folder, "from", "", "the folder, if the disk has several with etcd data")
	return cmd
}

func (c *cli) wipeDisk() *cobra.Command {
	const short = "Destroy all that a disk holds; give its name, its device or its serial number"
	return command("wipe DISK", short, func(ctx context.Context, args []string) error {
		return c.onOneNode(ctx, func(ctx context.Context, s *session) error {
			found, err := examineDisk(ctx, s, args[0])
			if err != nil {
				return err
			}
			progress(s.node.Name + " has " + found.GetDescription() + ".")
			if err := c.confirm(ctx, "destroys all that is on that disk, for good"); err != nil {
				return err
			}
			if _, err := s.Machine().WipeDisk(ctx, &nodev1.WipeDiskRequest{Id: found.GetId()}); err != nil {
				return err
			}
			progress(s.node.Name + ": the disk is blank")
			return nil
		})
	})
}

func (c *cli) repairDisk() *cobra.Command {
	const short = "Show and repair the damage to a filesystem that is not mounted: state, data or disk-NAME"
	return c.stray.addTo(command("repair FILESYSTEM", short, func(ctx context.Context, args []string) error {
		return c.onOneNode(ctx, func(ctx context.Context, s *session) error {
			progress("Checking all of " + args[0] + ", which can take long.")
			request := &nodev1.RepairDiskRequest{Filesystem: args[0], DryRun: true}
			damage, err := s.Machine().RepairDisk(ctx, request)
			if err != nil {
				return err
			}
			printText(damage.GetReport())
			const what = "replaces any earlier undo file of it, and makes each of those repairs, which may lose files"
			if err := c.confirm(ctx, what); err != nil {
				return err
			}
			request.DryRun = false
			repair, err := s.Machine().RepairDisk(ctx, request)
			if err != nil {
				return err
			}
			printText(repair.GetReport())
			progress(args[0] + " is repaired. The blocks that were changed are kept in " + repair.GetUndoFile() + ".")
			return nil
		})
	}))
}
