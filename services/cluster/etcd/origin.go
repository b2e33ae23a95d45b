package etcd

import (
	"context"
	"errors"
	"io/fs"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
)

// An Origin says whose a member's data is. With it the data can be made into a backup, even after the node has
// moved on to another cluster.
type Origin struct {
	Cluster string      `json:"cluster"`
	Node    string      `json:"node"`
	Owner   seed.Owner  `json:"owner"`
	Step    int64       `json:"step"`
	Secrets pki.Secrets `json:"secrets"`
	// MemberList counts only for the members' addresses, which are not in etcd.
	MemberList membership.List `json:"roster"`
}

// OriginOf returns the origin of the data which a node has used so far.
func OriginOf(id *identity.Identity, secrets pki.Secrets, members membership.List) *Origin {
	return &Origin{
		Cluster:    id.Cluster.Name,
		Node:       id.Name,
		Owner:      members.Owner(id.Owner),
		Step:       id.Step,
		Secrets:    secrets,
		MemberList: members,
	}
}

// Unsaved returns the origin in an order that still waits for the data to be saved, or else present.
// While there is such an order, the data does not belong to the etcd membership that the node holds now.
func Unsaved(orderFile string, present *Origin) (*Origin, error) {
	order, err := OrderFormat.Load(orderFile)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return present, nil
	case err != nil:
		return nil, err
	case order.Replaces != nil:
		return order.Replaces, nil
	}
	return present, nil
}

// Keep saves the data of a stopped member as a backup that retention leaves alone. why becomes part of its name.
// Only once it has returned no error may the directory be erased.
type Keep func(ctx context.Context, dir string, origin Origin, why string) error
