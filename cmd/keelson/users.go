package main

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/cli/state"
)

type userRow struct {
	Name string `json:"name"`
	Role string `json:"role"`
	// State is active or revoked.
	State string `json:"state"`
	// Key is the SHA-256 of the public key.
	Key string `json:"key"`
	// AddedBy is empty for the first user, and for those whom the first release added.
	AddedBy string `json:"addedBy"`
}

const userHeader = "NAME ROLE STATE KEY ADDED-BY"

func toUserRows(users []*nodev1.User) (rows []userRow) {
	for _, u := range users {
		row := userRow{
			u.GetName(),
			u.GetRole(),
			"active",
			fmt.Sprintf("%x", sha256.Sum256(u.GetPublicKey())),
			u.GetAddedBy(),
		}
		if u.GetRevoked() {
			row.State = "revoked"
		}
		rows = append(rows, row)
	}
	return rows
}

func (c *cli) listUsers(ctx context.Context, _ []string) (rows []userRow, err error) {
	err = c.onController(ctx, bounded(func(ctx context.Context, s *session) error {
		reply, err := s.ListUsers(ctx, &nodev1.ListUsersRequest{})
		rows = toUserRows(reply.GetUsers())
		return err
	}))
	return rows, err
}

// showWhoHasAccess prints the users who are not revoked, after a heading.
func (c *cli) showWhoHasAccess(ctx context.Context, heading string) error {
	rows, err := c.forCluster().listUsers(ctx, nil)
	if err != nil {
		return err
	}
	progress(heading)
	return writeTable(
		os.Stdout,
		userHeader,
		slices.DeleteFunc(rows, func(r userRow) bool { return r.State != "active" }),
	)
}

// keepRevocations says so if the home cannot, since a restore would then depend on a node's list.
func (c *cli) keepRevocations(document []byte) {
	if err := c.home.KeepRevocations(document); err != nil {
		progress("This home has not kept that for a later restore: " + err.Error())
	}
}

func (c *cli) revokeUser(ctx context.Context, args []string) error {
	var reply *nodev1.RevokeUserResponse
	err := c.onController(ctx, bounded(func(ctx context.Context, s *session) (err error) {
		reply, err = s.Cluster().RevokeUser(ctx, &nodev1.RevokeUserRequest{Name: strings.ToLower(args[0])})
		return err
	}))
	if err != nil {
		return err
	}
	c.keepRevocations(reply.GetRevocations())
	name := strings.ToLower(args[0])
	progress(name + " is revoked.")
	if reply.GetUser() == nil {
		progress(
			`The controller runs the first release, which ends none of their join tokens. See "keelson tokens list".`,
		)
	}
	if tokens := reply.GetTokens(); len(tokens) > 0 {
		progress("These join tokens have ended too: " + strings.Join(tokens, ", "))
	}
	if reply.GetUser().GetRole() != "admin" {
		return nil
	}
	progress(`An admin can copy the cluster's keys. Unless you still trust ` + name + `, run "keelson certs rotate".`)
	if len(reply.GetAdded()) == 0 {
		return nil
	}
	progress("These users keep their access, and " + name + " has added them, or may have:")
	return writeTable(os.Stdout, userHeader, toUserRows(reply.GetAdded()))
}

func (r userRow) cells() []string {
	return []string{r.Name, r.Role, r.State, r.Key[:16], orDash(r.AddedBy)}
}

func (c *cli) users() *cobra.Command {
	list := report("list", "List the users", userHeader, c.listUsers)
	key := command(
		"key",
		"Print this home's public key, for an admin to add; make one if there is none",
		func(context.Context, []string) error {
			user, err := c.home.EnsureUser()
			if err != nil {
				return err
			}
			return pem.Encode(os.Stdout, &pem.Block{Type: "PUBLIC KEY", Bytes: user.Leaf.RawSubjectPublicKeyInfo})
		},
	)
	revoke := command(
		"revoke NAME",
		"End a user's access to the nodes and to Kubernetes, and their join tokens",
		c.revokeUser,
	)
	return group(&cobra.Command{Use: "users", Short: "Manage who may use the cluster"}, key, c.addUser(), list, revoke)
}

func (c *cli) addUser() *cobra.Command {
	var role, keyFile string
	cmd := command(
		"add NAME",
		`Let a user's key in, and print the file for their "keelson login"`,
		func(ctx context.Context, args []string) error {
			if keyFile == "" {
				return errors.New(
					`a user brings a key of their own: have them run "keelson users key", and pass what it prints with --key FILE`,
				)
			}
			key, err := readPublicKey(keyFile)
			if err != nil {
				return fmt.Errorf(`%w; pass what the user's "keelson users key" prints`, err)
			}
			if err := c.onController(ctx, bounded(func(ctx context.Context, s *session) error {
				user := &nodev1.AddUserRequest{
					Name:      strings.ToLower(args[0]),
					Role:      strings.ToLower(role),
					PublicKey: key,
				}
				_, err := s.Cluster().AddUser(ctx, user)
				return err
			})); err != nil {
				return err
			}
			cluster, err := c.home.Cluster()
			if err != nil {
				return err
			}
			access, err := state.AccessFormat.Encode(cluster.Shared())
			if err == nil {
				_, err = fmt.Printf("%s\n", access)
			}
			return err
		},
	)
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
	return command(
		"login FILE",
		`Use a cluster to which an admin has added this home's key; FILE is what "users add" printed`,
		func(ctx context.Context, args []string) error {
			text, err := readSmall(args[0])
			if err != nil {
				return err
			}
			cluster, err := state.ParseAccess(inputName(args[0]), text)
			if err != nil {
				return err
			}
			if _, err := pki.Trust([]byte(cluster.CAs)); err != nil {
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
		},
	)
}
