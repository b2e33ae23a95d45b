package controller

import (
	"context"
	"errors"
	"io/fs"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/cluster/peerapi"
	"github.com/keelson-os/keelson/services/node/identity"
)

// SecretsLoader is the service "seat", which keeps the cluster's secrets on the node for as long as that is a member of
// etcd.
// A new ID in etcd restarts the service. Everything that used the old secrets has therefore stopped when it runs.
type SecretsLoader struct {
	Archiver backup.Archiver
	// MountEtcd mounts the further disk that holds etcd's data, if one does.
	MountEtcd func(ctx context.Context, machineID string) error

	EtcdID            *graph.Value[membership.EtcdID]
	Identity          *graph.Value[*identity.Identity]
	Node              *graph.Value[*peerapi.Node]
	ControllerSecrets *graph.Value[*identity.ControllerSecrets]
}

// Service declares the service for the graph.
func (h SecretsLoader) Service() graph.Service {
	return graph.Service{
		Name:        "seat",
		Description: "Holds the cluster's secrets while this node is a member of etcd",
		Needs:       graph.Keys(h.EtcdID, h.Identity),
		Watches:     graph.Keys(h.Node),
		Provides:    graph.Keys(h.ControllerSecrets),
		Run:         h.run,
	}
}

func (h SecretsLoader) run(ctx context.Context) error {
	etcdID := string(h.EtcdID.Get(ctx))
	secrets, err := identity.ControllerSecretsFormat.Load(layout.ControllerSecrets)
	if errors.Is(err, atomicfile.ErrDamaged) {
		return reason.ControllerSecretsDamaged.Wrap(err)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err == nil && secrets.ID != etcdID {
		if err := h.leaveEtcd(ctx, secrets, etcdID); err != nil {
			return err
		}
		secrets = identity.ControllerSecrets{}
	}
	if etcdID == "" {
		h.ControllerSecrets.Decline(ctx, "this node is not a controller")
		return nil
	}
	if secrets.ID == "" {
		secrets, err = graph.Persist(ctx, func() (identity.ControllerSecrets, error) { return h.fetch(ctx, etcdID) })
		if err != nil {
			return err
		}
	}
	h.ControllerSecrets.Provide(ctx, &secrets)
	return nil
}

// fetch gets the secrets from another controller, and saves them under the node's ID in etcd.
func (h SecretsLoader) fetch(ctx context.Context, etcdID string) (identity.ControllerSecrets, error) {
	node, err := h.Node.Wait(ctx)
	if err != nil {
		return identity.ControllerSecrets{}, err
	}
	fetched, err := node.Secrets(ctx)
	if errors.Is(err, peerapi.ErrNoneReachable) { // This may be the only controller, which has lost its file.
		return identity.ControllerSecrets{}, reason.ControllerSecretsUnavailable.Wrap(err)
	}
	if err != nil {
		return identity.ControllerSecrets{}, err
	}
	secrets := identity.ControllerSecrets{ID: etcdID, Secrets: *fetched}
	return secrets, identity.ControllerSecretsFormat.Save(layout.ControllerSecrets, secrets)
}
