package provision

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/wait"
)

// AdoptInstalled records the first node, which this home's bootstrap image has set up, and waits until it is ready.
// The node proves itself with the secret on that image.
func AdoptInstalled(ctx context.Context, cluster conn.Cluster, address string) error {
	_, err := cluster.Home.Cluster()
	if errors.Is(err, state.ErrNoCluster) {
		return errors.New("this home has made no bootstrap image or user data; " +
			"give the code on the machine's console too")
	}
	if err != nil {
		return err
	}
	node := conn.NodeAt("", address)
	node.Name, err = awaitName(ctx, cluster, node)
	if err != nil {
		return conn.Named(node.NodeAPI, err)
	}
	if err := cluster.Home.Edit(func(c *state.Cluster) { c.Put(node) }); err != nil {
		return err
	}
	if err := endContact(ctx, cluster, node); err != nil {
		return conn.Named(node.Name, err)
	}
	return awaitAdopted(ctx, cluster, node)
}

// awaitName waits for a machine that may still be installing, until it has a name.
func awaitName(ctx context.Context, cluster conn.Cluster, node state.Node) (string, error) {
	var name string
	var obstacle error
	say := cluster.UI.Changes()
	err := wait.Within(ctx, wait.StartTimeout, func() (bool, error) {
		name, obstacle = askName(ctx, cluster, node)
		if obstacle == nil || conn.IsDenied(obstacle) {
			return true, obstacle
		}
		if reason.Of(conn.Plain(obstacle)) == reason.UntrustedNode && isOfAnotherCluster(ctx, cluster.Home, node) {
			obstacle = errAnotherCluster
			return true, obstacle
		}
		say("Waiting: " + conn.Plain(obstacle).Error())
		return false, nil
	})
	if err != nil {
		return "", cmp.Or(obstacle, err)
	}
	return name, nil
}

var errAnotherCluster = reason.UntrustedNode.New("it is a node of another cluster; each machine with a first node's " +
	`user data or a bootstrap image makes its own, so start further ones with "keelson user-data --join" ` +
	`or "keelson media --join"`)

// isOfAnotherCluster reports whether a machine says that it has CAs, and the home has pinned none of them. One that is
// still starting has none.
func isOfAnotherCluster(ctx context.Context, home state.Home, node state.Node) bool {
	known, err := home.Cluster()
	if err != nil {
		return false
	}
	user, err := home.Admin()
	if err != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, conn.CallTimeout)
	defer cancel()
	status, _ := client.Unverified(ctx, node.NodeAPI, user) // without an answer it has no CAs
	cas := string(status.GetAuthorities())
	return cas != "" && conn.CAsWithout(known.CAs, cas) == known.CAs
}

// askName returns a node's problems as the error while it has no name.
func askName(ctx context.Context, cluster conn.Cluster, node state.Node) (string, error) {
	s, err := cluster.Dial(ctx, node)
	if err != nil {
		return "", err
	}
	defer s.Close()
	if s.LastStatus.GetName() == "" {
		return "", errors.New(strings.Join(s.LastStatus.GetProblems(), "; "))
	}
	return s.LastStatus.GetName(), nil
}

// AdoptFirst has a machine with no seed bootstrap a cluster, and waits until it is ready.
// The node's Secret is the code on its console.
func AdoptFirst(ctx context.Context, cluster conn.Cluster, node state.Node, settings *config.File) error {
	if err := config.CheckName(node.Name); err != nil {
		return err
	}
	static, err := bootstrap(ctx, cluster, node, withDefaults(settings))
	if err != nil {
		return conn.Plain(err)
	}
	node, err = settleAddress(ctx, cluster, node, static)
	if err != nil {
		return conn.Plain(err)
	}
	return awaitAdopted(ctx, cluster, node)
}

// bootstrap returns the node with the address that it has from then on.
func bootstrap(ctx context.Context, cluster conn.Cluster, node state.Node, settings *config.File) (state.Node, error) {
	unlock, err := cluster.Home.Lock()
	if err != nil {
		return node, err
	}
	defer unlock()
	old, err := withoutNodes(cluster.Home, "join it with --roles, or set "+state.Variable+" to another directory")
	if err != nil {
		return node, err
	}
	encoded, err := BootstrapSeed(cluster, Bootstrap{Name: node.Name, Secret: rand.Text(), Config: settings})
	if err != nil {
		return node, err
	}
	if err := GiveSeed(ctx, cluster.Home, node, func() ([]byte, error) { return encoded, nil }); err != nil {
		return node, err
	}
	node = atStaticAddress(node, settings.Node(node.Name).Network.Addresses())
	// The secret of a bootstrap image stays, since a machine that it has installed is recognised only by that.
	return node, cluster.Home.Save(state.Cluster{
		Secret:        cmp.Or(old.Secret, node.Secret),
		SecretExposed: old.SecretExposed,
		Nodes:         []state.Node{node},
	})
}

// withoutNodes returns what the home knows before its cluster has a first node. If the cluster has one, it fails
// with the advice. The caller holds the lock.
func withoutNodes(home state.Home, advice string) (state.Cluster, error) {
	known, err := home.Cluster()
	if errors.Is(err, state.ErrNoCluster) {
		return state.Cluster{}, nil
	}
	if err == nil && !known.Awaited() {
		return known, fmt.Errorf("%s already holds a cluster; %s", home, advice)
	}
	return known, err
}

// atStaticAddress follows a node that leaves its leased address for the first static IPv4 address of its
// configuration. A host name or a forwarded port still reaches the node, and stays.
func atStaticAddress(node state.Node, static []netip.Addr) state.Node {
	host, _, _ := net.SplitHostPort(node.NodeAPI)
	if net.ParseIP(host) == nil || node.Forwarded() {
		return node
	}
	for _, address := range static {
		if address.Is4() {
			return node.At(address.String())
		}
	}
	return node
}

// AdoptMember has a machine with no seed join the home's cluster, and waits until it is ready.
// The node's Secret is the code on its console.
func AdoptMember(ctx context.Context, cluster conn.Cluster, node state.Node, roles []string) error {
	if err := config.CheckName(node.Name); err != nil {
		return err
	}
	err := GiveSeed(ctx, cluster.Home, node, func() ([]byte, error) {
		// A node that has its seed cannot be given another name, so the name is checked first.
		if _, err := cluster.Member(ctx, node.Name); err == nil {
			const format = `the name %s is taken; if that machine is gone, run "keelson nodes remove %[1]s"`
			return nil, fmt.Errorf(format, node.Name)
		}
		return SeedForNewMember(ctx, cluster, node.Name, rand.Text(), roles)
	})
	if err != nil {
		return conn.Plain(err)
	}
	if err := cluster.Home.Edit(func(c *state.Cluster) { c.Put(node) }); err != nil {
		return err
	}
	return awaitAdopted(ctx, cluster, node)
}

func awaitAdopted(ctx context.Context, cluster conn.Cluster, node state.Node) error {
	cluster.UI.Progress(node.Name + ": adopted")
	watch := wait.Watch{Node: node, Timeout: wait.StartTimeout}
	if err := SendFirstAddons(ctx, cluster, watch); err != nil {
		return err
	}
	return conn.Named(node.Name, wait.Ready(ctx, cluster, watch))
}

// GiveSeed hands a seed to the node whose console shows its Secret as the code. That code then replaces the secret
// in the seed. If the node has its seed from an earlier try, makeSeed is not called.
func GiveSeed(ctx context.Context, home state.Home, node state.Node, makeSeed func() ([]byte, error)) error {
	user, err := home.Admin()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*conn.CallTimeout)
	defer cancel()
	machine, _, err := client.Contact(ctx, node.NodeAPI, user, node.Secret)
	if err != nil {
		return err
	}
	defer machine.Close()
	// A machine gives its status only to a key that it knows, so an earlier try has worked and lost its answer.
	if status, err := machine.Status(ctx, &nodev1.StatusRequest{}); err == nil {
		if name := status.GetName(); name != "" && name != node.Name {
			return fmt.Errorf("it has been adopted as %s", name)
		}
		return nil
	}
	encoded, err := makeSeed()
	if err != nil {
		return err
	}
	return client.Adopt(ctx, node.NodeAPI, user, node.Secret, encoded)
}
