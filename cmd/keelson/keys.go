package main

import (
	"cmp"
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/keys"
	"github.com/keelson-os/keelson/cli/provision"
	"github.com/keelson-os/keelson/cli/rotate"
)

func initCommand(g *globals) *cobra.Command {
	var keyFile, certificateFile string
	cmd := newCommand(spec{
		Use:   "init",
		Short: "Make the owner's keys, unless this home has them",
		Long: `There are three. The admin key lets you use the cluster. The image key signs updates and boot files.
The recovery key opens disks and backups, and regains access: keep it offline.`,
		Examples: []string{
			"keelson init",
			"# Sign with a key that your firmware already trusts for Secure Boot.",
			"keelson init --image-key db.key --image-certificate db.pem",
		},
		Run: func(context.Context, []string) error { return keys.Init(g.home, g.ui(), keyFile, certificateFile) },
	})
	addImageKeyFlags(cmd, &keyFile, &certificateFile)
	return cmd
}

func addImageKeyFlags(cmd *cobra.Command, keyFile, certificateFile *string) {
	cmd.Flags().
		StringVar(keyFile, "image-key", "", "use this RSA key, such as your Secure Boot db key, as the image key")
	cmd.Flags().StringVar(certificateFile, "image-certificate", "", "that key's certificate, in PEM or DER")
	cmd.MarkFlagsRequiredTogether("image-key", "image-certificate")
}

func signCommand(g *globals) *cobra.Command {
	var to, configFile, group string
	cmd := newCommand(spec{
		Use:   "sign FILE",
		Short: "Sign an update, or a disk image's boot files, with the image key",
		Long: `A signed update can be installed from a home that does not have the image key.

Kernel arguments and module parameters are signed with the file. --node adds those that the cluster has for
that node. --config takes them from a file instead, and needs no cluster.`,
		Examples: []string{
			"keelson sign keelson-amd64.update --to signed.update",
			"keelson sign keelson-amd64.raw",
			"# With one node's kernel arguments",
			"keelson sign keelson-amd64.update --node worker-1 --to worker-1.update",
		},
		Run: func(ctx context.Context, args []string) error {
			arguments, err := provision.ArgumentsToSign(ctx, g.conn(), configFile, group)
			if err != nil {
				return err
			}
			return keys.Sign(ctx, g.home, g.ui(), args[0], cmp.Or(to, args[0]), arguments)
		},
	})
	cmd.Flags().StringVar(&to, "to", "", "write this file, and leave FILE as it is")
	cmd.Flags().StringVar(&configFile, "config", "",
		"add the kernel arguments of this configuration: the cluster's, or those of --node or --group")
	cmd.Flags().StringVar(&group, "group", "", "with --config, the group whose kernel arguments are added")
	return cmd
}

func keysCommand(g *globals) *cobra.Command {
	examples := []string{"keelson keys rotate image", "keelson keys rotate recovery --key recovery.json"}
	rotateGroup := newGroup(spec{Use: "rotate", Short: "Replace one of the owner's keys", Examples: examples},
		rotateImageKeyCommand(g), rotateRecoveryKeyCommand(g))
	return newGroup(
		spec{Use: "keys", Short: "Replace the image key or the recovery key", Examples: examples},
		rotateGroup,
	)
}

func rotateImageKeyCommand(g *globals) *cobra.Command {
	var o rotate.ImageKeyOptions
	cmd := newCommand(spec{
		Use:   "image",
		Short: "Replace the image key on every node and in its firmware",
		Long: `Updates and installer images that the old key has signed stop working, and so do all join tokens. Nodes
with Secure Boot are drained and restarted, one at a time. If it is interrupted, run it again to resume.`,
		Examples: []string{
			"keelson keys rotate image",
			"keelson keys rotate image --image-key db.key --image-certificate db.pem",
		},
		Run: func(ctx context.Context, _ []string) error {
			o.Restart.Drain = newDrainer(g.conn()).ForRestart
			return rotate.ImageKey(ctx, g.conn(), o)
		},
	})
	addImageKeyFlags(cmd, &o.KeyFile, &o.CertificateFile)
	cmd.Flags().BoolVar(&o.Restart.Force, "force", false,
		"restart nodes without draining them, and even if etcd loses its quorum")
	return cmd
}

func rotateRecoveryKeyCommand(g *globals) *cobra.Command {
	var o rotate.RecoveryKeyOptions
	var keyFile func() string
	cmd := newCommand(spec{
		Use:   "recovery",
		Short: "Replace the recovery key, the disks' passphrases and all CAs",
		Long: `It needs the present recovery key. That key still opens the backups from before, so keep it for as
long as you keep those, and take a new backup afterwards. If it is interrupted, run it again to resume.`,
		Examples: []string{"keelson keys rotate recovery --key recovery.json"},
		Run: func(ctx context.Context, _ []string) error {
			o.KeyFile = keyFile()
			return rotate.RecoveryKey(ctx, g.conn(), os.Stdout, o)
		},
	})
	addRotationFlags(cmd, &o.CAOptions, "return once the cluster has the new key")
	keyFile = addRecoveryKeyFlag(cmd, g)
	return cmd
}
