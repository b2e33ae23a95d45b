package main

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cmd/keelson/home"
	"github.com/keelson-os/keelson/services/pki"
)

type userRow struct {
	Name string `json:"name"`
	Role string `json:"role"`
	// State is active or revoked.
	State string `json:"state"`
	// Key is the SHA-256 of the public key.
	Key string `json:"key"`
}

func (r userRow) cells() []string { return []string{r.Name, r.Role, r.State, r.Key[:16]} }

func (c *cli) users() *cobra.Command {
	list := report("list", "List the users", "NAME ROLE STATE KEY", func(ctx context.Context, _ []string) (rows []userRow, err error) {
		err = c.onController(ctx, bounded(func(ctx context.Context, s *session) error {
			reply, err := s.ListUsers(ctx, &nodev1.ListUsersRequest{})
			for _, u := range reply.GetUsers() {
				rows = append(rows, userRow{u.GetName(), u.GetRole(), map[bool]string{false: "active", true: "revoked"}[u.GetRevoked()], fmt.Sprintf("%x", sha256.Sum256(u.GetPublicKey()))})
			}
			return err
		}))
		return rows, err
	})
	key := command("key", "Print this home's public key, for an admin to add; make one if there is none", func(context.Context, []string) error {
		user, err := c.home.EnsureUser()
		if err != nil {
			return err
		}
		return pem.Encode(os.Stdout, &pem.Block{Type: "PUBLIC KEY", Bytes: user.Leaf.RawSubjectPublicKeyInfo})
	})
	revoke := command("revoke NAME", "End a user's access to the nodes and to Kubernetes", func(ctx context.Context, args []string) error {
		return c.onController(ctx, bounded(func(ctx context.Context, s *session) error {
			_, err := s.Cluster().RevokeUser(ctx, &nodev1.RevokeUserRequest{Name: strings.ToLower(args[0])})
			return err
		}))
	})
	return group(&cobra.Command{Use: "users", Short: "Manage who may use the cluster"}, key, c.addUser(), list, revoke)
}

func (c *cli) addUser() *cobra.Command {
	var role, keyFile string
	cmd := command("add NAME", `Let a user's key in, and print the file for their "keelson login"`, func(ctx context.Context, args []string) error {
		if keyFile == "" {
			return errors.New(`a user brings a key of their own: have them run "keelson users key", and pass what it prints with --key FILE`)
		}
		key, err := readPublicKey(keyFile)
		if err != nil {
			return fmt.Errorf(`%w; pass what the user's "keelson users key" prints`, err)
		}
		if err := c.onController(ctx, bounded(func(ctx context.Context, s *session) error {
			user := &nodev1.AddUserRequest{Name: strings.ToLower(args[0]), Role: strings.ToLower(role), PublicKey: key}
			_, err := s.Cluster().AddUser(ctx, user)
			return err
		})); err != nil {
			return err
		}
		cluster, err := c.home.Cluster()
		if err != nil {
			return err
		}
		access, err := home.AccessFormat.Encode(cluster.Shared())
		if err == nil {
			_, err = fmt.Printf("%s\n", access)
		}
		return err
	})
	cmd.Flags().StringVar(&role, "role", "reader", "admin, operator or reader")
	cmd.Flags().StringVar(&keyFile, "key", "", `the file with the user's public key, or "-"`)
	return cmd
}

// readPublicKey returns a user's, in PKIX DER.
func readPublicKey(path string) ([]byte, error) {
	file, err := readPEM(path)
	if err != nil {
		return nil, err
	}
	key, err := file.P256PublicKey()
	if err != nil {
		return nil, err
	}
	return x509.MarshalPKIXPublicKey(key)
}

func (c *cli) login() *cobra.Command {
	return command("login FILE", `Use a cluster to which an admin has added this home's key; FILE is what "users add" printed`, func(ctx context.Context, args []string) error {
		text, err := readSmall(args[0])
		if err != nil {
			return err
		}
		cluster, err := home.ParseAccess(inputName(args[0]), text)
		if err != nil {
			return err
		}
		if _, err := pki.Trust([]byte(cluster.Authorities)); err != nil {
			return fmt.Errorf("%s: %w", inputName(args[0]), err)
		}
		if _, err := c.home.Admin(); errors.Is(err, os.ErrNotExist) {
			return fmt.Errorf(`this home has no key; "keelson users key" makes one, for an admin to add: %w`, err)
		} else if err != nil {
			return err
		}
		if err := c.home.Begin(cluster.Shared()); err != nil {
			return err
		}
		return c.onController(ctx, func(_ context.Context, s *session) error {
			progress(s.node.Name + " knows this home's key.")
			return nil
		})
	})
}
