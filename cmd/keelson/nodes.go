package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/state"
)

type nodeRow struct {
	Name string `json:"name"`
	// State is connected, disconnected or leaving.
	State     string   `json:"state"`
	Roles     []string `json:"roles"`
	Address   string   `json:"address"`
	PodRanges []string `json:"podRanges"`
	// Etcd is voter, learner, queued or empty.
	Etcd       string `json:"etcd"`
	EtcdLeader bool   `json:"etcdLeader"`
	VirtualIP  bool   `json:"virtualIP"`

	machineID string
}

func (r nodeRow) cells() []string {
	etcd, address := cmp.Or(r.Etcd, "-"), cmp.Or(r.Address, "-")
	if r.EtcdLeader {
		etcd = "leader"
	}
	if r.VirtualIP {
		address += ",virtual"
	}
	return []string{
		r.Name,
		r.State,
		cmp.Or(strings.Join(r.Roles, ","), "-"),
		address,
		etcd,
		strings.Join(r.PodRanges, ","),
	}
}

func (c *cli) listNodes(ctx context.Context, _ []string) (rows []nodeRow, err error) {
	err = c.onController(ctx, func(ctx context.Context, s *session) error {
		members, err := c.members(ctx, s)
		for _, m := range members {
			row := nodeRow{
				m.GetName(), "disconnected", orEmpty(m.GetRoles()), m.GetAddress(), m.GetPodRanges(),
				m.GetEtcd(), m.GetEtcdLeader(), m.GetHoldsVirtualIp(), m.GetMachineId(),
			}
			if m.GetLeaving() {
				row.State = "leaving"
			} else if m.GetConnected() {
				row.State = "connected"
			}
			rows = append(rows, row)
		}
		return err
	})
	return rows, err
}

var errNoMember = errors.New("there is no node")

func (c *cli) member(ctx context.Context, name string) (nodeRow, error) {
	rows, err := c.forCluster().listNodes(ctx, nil)
	var names []string
	for _, row := range rows {
		if names = append(names, row.Name); row.Name == name {
			return row, nil
		}
	}
	return nodeRow{}, cmp.Or(err, fmt.Errorf("%w %q; there are: %.500s", errNoMember, name, strings.Join(names, ", ")))
}

// awaitMember waits while the cluster carries out a change, which it does whether or not anybody waits.
func (c *cli) awaitMember(ctx context.Context, name string, done func(nodeRow, error) bool) error {
	waiting, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for ok := true; ok; ok = pause(waiting) {
		row, err := c.member(waiting, name)
		if revoked(err) {
			return err
		} else if done(row, err) {
			return nil
		}
	}
	return cmp.Or(
		ctx.Err(),
		fmt.Errorf(
			`the change to %s is recorded, and not done after %s; the service "steward" of etcd's leader says why`,
			name,
			brief(startTimeout),
		),
	)
}

func (c *cli) nodes() *cobra.Command {
	return group(&cobra.Command{Use: "nodes", Short: "Manage the cluster's members"}, c.setRoles(), c.remove(),
		command("locate ADDRESS...", "Tell nodes whose addresses have all changed where the others are", c.locate),
		report("list", "List the members", "NODE STATE ROLES ADDRESS ETCD PODS", c.listNodes))
}

func (c *cli) setRoles() *cobra.Command {
	return command(
		"roles NODE ROLE...",
		"Make a node a controller, a worker or both, and wait until it is ready",
		func(ctx context.Context, args []string) error {
			name := strings.ToLower(args[0])
			roles, err := config.ParseRoles(args[1:])
			if err != nil {
				return err
			}
			before, err := c.member(ctx, name)
			if err != nil {
				return err
			}
			evict := !slices.Contains(roles, config.Worker) && before.State == "connected"
			if evict && slices.Contains(before.Roles, config.Worker) {
				c.nameClaimsOn(ctx, name, "These volumes stay there, and their pods cannot run elsewhere:")
				if err := c.confirm(ctx, "evicts the pods of "+name+", with their emptyDir volumes"); err != nil {
					return err
				}
			}
			if err := c.onController(ctx, bounded(func(ctx context.Context, s *session) error {
				_, err := s.Cluster().SetRoles(ctx, &nodev1.SetRolesRequest{Name: name, Roles: roles})
				return err
			})); err != nil {
				return err
			}
			progress(name + ": becoming " + strings.Join(roles, " and "))
			if err := c.awaitRoles(
				ctx,
				name,
				slices.Contains(roles, config.Controller),
				before.State == "connected",
			); err != nil ||
				!evict {
				return err
			}
			return named(name, c.drain(ctx, name, forRole, ""))
		},
	)
}

func (c *cli) awaitRoles(ctx context.Context, name string, controller, connected bool) error {
	if controller && !connected {
		progress(name + ": it is out of touch, and joins etcd when it is back")
		return nil
	}
	err := c.awaitMember(ctx, name, func(m nodeRow, err error) bool {
		return err == nil && (controller && m.Etcd == "voter" || !controller && m.Etcd == "")
	})
	if err != nil || !connected {
		return err
	}
	node, err := c.find(ctx, name)
	if err != nil {
		return err
	}
	// It is ready in its old role until it has heard of the new one.
	return named(
		name,
		c.awaitReady(
			ctx,
			&watch{
				node:     node,
				timeout:  startTimeout,
				provided: func(s *nodev1.StatusResponse) bool { return s.GetServing() == controller },
			},
		),
	)
}

func (c *cli) remove() *cobra.Command {
	var force bool
	cmd := command(
		"remove NODE",
		"Drain a node, dead or alive, and end its membership",
		func(ctx context.Context, args []string) error {
			name := strings.ToLower(args[0])
			return c.removeNode(ctx, name, force, func() error {
				c.nameClaimsOn(ctx, name, "The data of these volumes stays on its disks, where no pod can reach it:")
				return c.confirm(
					ctx,
					"removes "+name+" from the cluster for good, with its pods and their emptyDir volumes",
				)
			})
		},
	)
	cmd.Flags().BoolVar(&force, "force", false, "do not drain it first")
	return cmd
}

// removeNode calls agree once it knows that the cluster can do without the node.
func (c *cli) removeNode(ctx context.Context, name string, force bool, agree func() error) error {
	ask := func(dryRun bool) error {
		return c.onController(ctx, bounded(func(ctx context.Context, s *session) error {
			_, err := s.Cluster().RemoveNode(ctx, &nodev1.RemoveNodeRequest{Name: name, DryRun: dryRun})
			return err
		}))
	}
	m, err := c.member(ctx, name)
	if err != nil {
		return err
	}
	if err := ask(true); err != nil {
		return err
	}
	if err := agree(); err != nil {
		return err
	}
	if m.State == "connected" && !force {
		if err := c.drain(ctx, name, forGood, ""); err != nil {
			return named(name, err)
		}
	}
	if err := ask(false); err != nil {
		return err
	}
	_ = c.forCluster().onController(ctx, func(_ context.Context, s *session) error { // or else the next command hears
		c.keepRevocations(s.status.GetRevocations())
		return nil
	})
	// A machine that has been waiting for the name may take it before it is seen to be free.
	gone := func(now nodeRow, err error) bool {
		return errors.Is(err, errNoMember) || err == nil && now.machineID != m.machineID
	}
	if err := c.awaitMember(ctx, name, gone); err != nil {
		return err
	}
	progress(name + ": removed")
	if m.Etcd != "" {
		progress(
			name + ` knew the cluster's roots. Unless its disk is wiped, replace them with "keelson certs rotate".`,
		)
	}
	return c.home.Edit(func(cluster *state.Cluster) { cluster.Drop(name) })
}

// locate also tells this home, which may know none of the addresses either.
func (c *cli) locate(ctx context.Context, addresses []string) error {
	var found []*session
	request := &nodev1.LocateRequest{}
	for _, address := range addresses {
		s, err := c.dial(ctx, nodeAt("", address))
		if err != nil {
			return named(address, err)
		}
		defer s.Close()
		s.node.Name, found = s.status.GetName(), append(found, s)
		for _, text := range s.status.GetAddresses() {
			if p, err := netip.ParsePrefix(text); err == nil && p.Addr().Is4() {
				request.Addresses = append(request.Addresses, p.Addr().String())
			}
		}
	}
	for _, s := range found {
		for batch := range slices.Chunk(request.GetAddresses(), 16) {
			if _, err := s.Locate(ctx, &nodev1.LocateRequest{Addresses: batch}); err != nil {
				return named(s.node.Name, err)
			}
		}
		progress(s.node.Name + ": found at " + s.node.NodeAPI)
	}
	return c.home.Edit(func(cluster *state.Cluster) {
		for _, s := range found {
			if known := cluster.Node(s.node.Name); known.NodeAPI != s.node.NodeAPI {
				s.node.Secret = known.Secret
				cluster.Put(s.node)
			}
		}
	})
}
