package main

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/access"
	"github.com/keelson-os/keelson/cli/infile"
)

func usersCommand(g *globals) *cobra.Command {
	return newGroup(spec{
		Use:   "users",
		Short: "Manage who may use the cluster",
		Long:  "Each user has a key of their own, which never leaves their computer.",
		Examples: []string{
			"# Ada prints her public key, and sends it to an admin.",
			"keelson users key > ada.pem",
			"# The admin adds it, and sends back access.json.",
			"keelson users add ada --role operator --key ada.pem > access.json",
			"# Ada logs in.",
			"keelson login access.json",
		},
	}, usersKeyCommand(g), usersAddCommand(g), usersListCommand(g), usersRevokeCommand(g))
}

func usersKeyCommand(g *globals) *cobra.Command {
	return newCommand(spec{
		Use:      "key",
		Short:    "Print this home's public key, for an admin to add",
		Long:     "If this home has no key yet, it makes one.",
		Examples: []string{"keelson users key > ada.pem"},
		Run: func(context.Context, []string) error {
			user, err := g.home.EnsureUser()
			if err != nil {
				return err
			}
			return pem.Encode(os.Stdout, &pem.Block{Type: "PUBLIC KEY", Bytes: user.Leaf.RawSubjectPublicKeyInfo})
		},
	})
}

func usersAddCommand(g *globals) *cobra.Command {
	var role, keyFile string
	cmd := newCommand(spec{
		Use:      "add NAME",
		Short:    `Add a user's key, and print the file for their "keelson login"`,
		Long:     "That file has the cluster's addresses and CAs, and no secret.",
		Examples: []string{"keelson users add ada --role operator --key ada.pem > access.json"},
		Run: func(ctx context.Context, args []string) error {
			if keyFile == "" {
				return errors.New(`a user brings a key of their own: have them run "keelson users key", ` +
					"and pass what it prints with --key FILE")
			}
			key, err := readPublicKey(keyFile)
			if err != nil {
				return fmt.Errorf(`%w; pass what the user's "keelson users key" prints`, err)
			}
			file, err := access.AddUser(ctx, g.conn(), args[0], role, key)
			if err != nil {
				return err
			}
			_, err = fmt.Printf("%s\n", file)
			return err
		},
	})
	cmd.Flags().StringVar(&role, "role", "reader", "admin, operator or reader")
	cmd.Flags().StringVar(&keyFile, "key", "", `the file with the user's public key, or "-" for standard input`)
	return cmd
}

// readPublicKey returns a user's key in PKIX DER.
func readPublicKey(path string) ([]byte, error) {
	file, err := infile.PEM(path)
	if err != nil {
		return nil, err
	}
	key, err := file.P256PublicKey()
	if err != nil {
		return nil, err
	}
	return x509.MarshalPKIXPublicKey(key)
}

func usersListCommand(g *globals) *cobra.Command {
	return newTable(tableSpec[access.User]{
		Use:      "list",
		Short:    "List the users",
		Examples: []string{"keelson users list"},
		Header:   access.UserHeader,
		Rows: func(ctx context.Context, _ []string) ([]access.User, error) {
			return access.ListUsers(ctx, g.conn())
		},
	})
}

func usersRevokeCommand(g *globals) *cobra.Command {
	return newCommand(spec{
		Use:      "revoke NAME",
		Short:    "End a user's access to the nodes and to Kubernetes",
		Long:     "Their join tokens end too. Users whom they have added keep their access, and are listed.",
		Examples: []string{"keelson users revoke ada"},
		Run: func(ctx context.Context, args []string) error {
			return access.RevokeUser(ctx, g.conn(), os.Stdout, args[0])
		},
	})
}

func loginCommand(g *globals) *cobra.Command {
	return newCommand(spec{
		Use:   "login FILE",
		Short: "Start using a cluster to which an admin has added this home's key",
		Long:  `FILE is what the admin's "keelson users add" printed, or "-" for standard input.`,
		Examples: []string{
			"keelson login access.json",
		},
		Run: func(ctx context.Context, args []string) error {
			text, err := infile.Small(args[0])
			if err != nil {
				return err
			}
			return access.Login(ctx, g.conn(), infile.Name(args[0]), text)
		},
	})
}
