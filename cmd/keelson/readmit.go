package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/localcluster/lifecycle"
	"github.com/keelson-os/keelson/cli/members"
)

func nodesReadmitCommand(g *globals) *cobra.Command {
	var o members.ReadmitOptions
	var recoveryKey func() string
	cmd := newCommand(spec{
		Use:   "readmit NODE",
		Short: "Take back a node that was removed or shut out, with its volumes",
		Long: `It is for a node that was removed, that joined after a backup which has been restored, or that has
CAs which a restore has undone. The node makes a new key, and reboots with it. Its old key is revoked.

A copy of the node's disk could answer in its place, so you compare the new key with the one on the machine's
console; --yes does not skip that. There is no need for a local machine, or for a node that is still listed.

A node that is not listed any more gets the roles of its Node document, or else is a worker.
The recovery key is needed only if the node does not know this home's key.`,
		Examples: []string{
			"keelson nodes readmit rack-3",
			"# Take back a controller whose address this home does not know.",
			"keelson nodes readmit rack-2 --at 192.0.2.12 --roles controller,worker",
		},
		Run: func(ctx context.Context, args []string) error {
			name := strings.ToLower(args[0])
			o.RecoveryKeyFile = recoveryKey()
			if machine, err := lifecycle.Machine(g.home, name); err == nil {
				o.Local = &members.LocalMachine{
					NodeAPI:    machine.NodeAPI.String(),
					Kubernetes: machine.Kubernetes.String(),
					Console:    machine.Console().Lines,
				}
			}
			return members.Readmit(ctx, g.conn(), name, o)
		},
	})
	flags := cmd.Flags()
	flags.StringVar(&o.Address, "at", "", "the node's address (default: where it was last seen)")
	flags.StringVar(&o.Fingerprint, "fingerprint", "",
		"the new key on the node's console; without it, you are asked to compare")
	flags.StringSliceVar(&o.Roles, "roles", nil, "take it back as a controller, a worker or both")
	flags.StringVar(&o.Group, "group", "", "the group of the configuration to put it in (default: the one that it had)")
	recoveryKey = addRecoveryKeyFlag(cmd, g)
	return cmd
}
