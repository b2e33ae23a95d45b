package access

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	"github.com/keelson-os/keelson/api/client"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/api/token"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/keys"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/ui"
)

// RecoverOptions are those of [Recover].
type RecoverOptions struct {
	RecoveryKeyFile string
	// Address is a controller's. If it is empty, the home's nodes are tried.
	Address string
	// Name is the new admin's. If it is empty, one is made up.
	Name string
}

// Recover makes a new key for the home, and uses the recovery key to add it as an admin's. The home's old key is
// replaced only once a node has accepted the new one.
func Recover(ctx context.Context, home state.Home, u ui.UI, o RecoverOptions) error {
	key, err := keys.RecoveryCredential(o.RecoveryKeyFile)
	if err != nil {
		return err
	}
	cluster, err := home.Cluster()
	if errors.Is(err, state.ErrNoCluster) {
		cluster.CAs, err = trustOnFirstUse(ctx, u, o.Address, key)
	}
	if err != nil {
		return err
	}
	nodes := cluster.Entrances()
	if o.Address != "" {
		nodes = []state.Node{conn.NodeAt("", o.Address)}
	}
	name := cmp.Or(strings.ToLower(o.Name), "admin-"+strings.ToLower(rand.Text()[:6]))
	return home.ReplaceUser(func(publicKey []byte) error {
		request := &nodev1.AddUserRequest{Name: name, Role: roleAdmin, PublicKey: publicKey}
		var failures error
		for _, node := range nodes {
			reached, err := addAdmin(ctx, node, key, cluster.CAs, request)
			if err != nil {
				failure := conn.Named(cmp.Or(node.Name, o.Address, node.NodeAPI), explainRefusal(err))
				failures = errors.Join(failures, failure)
				continue
			}
			u.Progress(`This home is now the admin ` + name + `. Revoke the lost keys: see "keelson users list".`)
			if !cluster.IsEndpoint(node) {
				cluster.Put(reached)
			}
			return home.Save(cluster)
		}
		return cmp.Or(failures, errors.New("this home knows no node; give a controller's address with --address"))
	})
}

// trustOnFirstUse returns the CA of a node that nothing in the home can vouch for, once the user has compared it with
// the node's console.
func trustOnFirstUse(ctx context.Context, u ui.UI, address string, key tls.Certificate) (string, error) {
	if address == "" {
		return "", errors.New("this home knows no cluster; give a controller's address with --address")
	}
	address = conn.NodeAt("", address).NodeAPI
	callCtx, cancel := context.WithTimeout(ctx, conn.CallTimeout)
	defer cancel()
	status, err := client.Unverified(callCtx, address, key)
	if err != nil {
		return "", fmt.Errorf("ask %s, which must be a node of this recovery key's cluster: %w",
			address, explainRefusal(err))
	}
	ca, err := pki.Trust(status.GetAuthorities())
	if err != nil {
		return "", err
	}
	hash := token.Hash(ca.Certificate)
	consequence := fmt.Sprintf(`trusts the node, whose console must have shown "authority %.16s"`, hash)
	if err := u.Confirm(ctx, consequence); err != nil {
		return "", err
	}
	// The node may have sent several CAs. Only the one that the user has compared is pinned.
	return string(pki.CertificatesPEM(ca.Certificate)), nil
}

// addAdmin calls a node with the recovery key, and returns the node with the name that it has given.
func addAdmin(
	ctx context.Context, node state.Node, key tls.Certificate, cas string, request *nodev1.AddUserRequest,
) (state.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, conn.CallTimeout)
	defer cancel()
	c, err := client.New(node.NodeAPI, key, []byte(cas))
	if err != nil {
		return node, err
	}
	s, err := conn.Begin(ctx, c, node)
	if err != nil {
		return node, err
	}
	defer s.Close()
	node.Name = s.LastStatus.GetName()
	_, err = s.Cluster().AddUser(ctx, request)
	return node, err
}

// explainRefusal is [conn.Plain] for a call that is made with the recovery key.
func explainRefusal(err error) error {
	err = conn.Plain(err)
	if errors.Is(err, conn.ErrUnknownKey) {
		return reason.UnknownKey.New(
			"it does not know this recovery key, which may be another cluster's, or may have been replaced")
	}
	return err
}
