package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/keys"
)

func firmwareCommand(g *globals) *cobra.Command {
	return newGroup(spec{
		Use:      "firmware",
		Short:    "Keep sealed disks from locking when a machine's firmware is updated",
		Examples: []string{"keelson firmware prepare --node rack-2", "keelson firmware cancel"},
	}, prepareFirmwareCommand(g), cancelFirmwareCommand(g))
}

func prepareFirmwareCommand(g *globals) *cobra.Command {
	within := 24 * time.Hour
	cmd := newCommand(spec{
		Use:   "prepare",
		Short: "Let sealed disks open after the next change of the firmware's keys",
		Long: `Run it before you update the firmware of a machine with Secure Boot, or change its db, dbx, KEK or PK.
At its first boot with other keys, the node seals its disks to those. Until then, or until the time is
over, whoever holds the whole machine can read them. Without --node, it prepares every node.`,
		Examples: []string{"keelson firmware prepare --node rack-2", "keelson firmware prepare --for 7d"},
		Run: func(ctx context.Context, _ []string) error {
			return keys.PrepareFirmwareUpdate(ctx, g.conn(), within)
		},
	})
	cmd.Flags().Var((*duration)(&within), "for", "for how long the machine may run until the change, from 1m to 30d")
	return cmd
}

func cancelFirmwareCommand(g *globals) *cobra.Command {
	return newCommand(spec{
		Use:      "cancel",
		Short:    "Take back a preparation that was not used",
		Long:     "The disks then open only with the keys that the node started with. Without --node, it acts on all.",
		Examples: []string{"keelson firmware cancel --node rack-2"},
		Run:      func(ctx context.Context, _ []string) error { return keys.CancelFirmwareUpdate(ctx, g.conn()) },
	})
}
