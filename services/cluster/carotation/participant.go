package carotation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/castore"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/cluster/peerapi"
	"github.com/keelson-os/keelson/services/node/identity"
)

// Name is the name of the service on every node.
const Name = "rotation"

// Services is the node's graph.
type Services interface {
	Statuses() ([]graph.Status, <-chan struct{})
	Restart(name string) error
}

// Participant is the service "rotation", which takes this node's steps.
type Participant struct {
	Services Services

	Current           *graph.Value[*identity.Identity]
	Peers             *graph.Value[*peerapi.Node]
	ControllerSecrets *graph.Value[*identity.ControllerSecrets]
	Rotator           *graph.Value[Rotator]
}

// Service returns the service. It needs the identity too, and so is restarted with all the rest.
func (f Participant) Service() graph.Service {
	return graph.Service{
		Name:    Name,
		Needs:   graph.Keys(f.Current, f.Peers),
		Watches: graph.Keys(f.ControllerSecrets, f.Rotator),
		Run:     f.run,
	}
}

func (f Participant) run(ctx context.Context) error {
	id, node := f.Current.Get(ctx), f.Peers.Get(ctx)
	if err := node.Trust(id); err != nil {
		return err
	}
	graph.Ready(ctx)
	for ctx.Err() == nil {
		v, changed := node.MemberCache.Watch()
		var again <-chan time.Time
		if self := v.Members[v.Self]; self.Accepted() && self.Step < v.Keys.Rotation.Step &&
			slices.Contains(v.Due(), v.Self) {
			attempt, cancel := context.WithTimeout(ctx, 10*time.Second*time.Duration(id.Cluster.Slowdown))
			var err error
			if id.Step >= v.Keys.Rotation.Step {
				err = f.report(attempt, v)
			} else if err = f.take(attempt, v); err == nil {
				cancel()
				graph.Log(ctx).Info("restarting what holds the roots", "stage", v.Keys.Rotation.Stage)
				return f.Services.Restart(identity.TrustService)
			}
			if cancel(); err != nil {
				graph.Describe(ctx, err.Error())
			}
			again, changed = time.After(time.Second), nil
		} else {
			graph.Describe(ctx, "")
		}
		select {
		case <-changed:
		case <-again:
		case <-ctx.Done():
		}
	}
	return nil
}

// take saves all that the node is to hold.
func (f Participant) take(ctx context.Context, v membership.View) error {
	id := f.Current.Get(ctx)
	own, err := pki.ParseCertificate(id.Credential)
	if err != nil {
		return err
	}
	var authority *pki.CA
	if v.Members[v.Self].InEtcd() {
		if authority, err = f.takeSecrets(ctx, v, own); err == nil {
			own, err = authority.IssueFor(identity.Request(id.Name), own.Key)
		}
	} else {
		own, authority, err = f.Peers.Get(ctx).Certify(ctx, v.Keys.Rotation.Step)
	}
	if err != nil {
		return err
	}
	credential, err := own.PEM()
	if err != nil {
		return err
	}
	return identity.Change(layout.Identity, func(id *identity.Identity) {
		id.Credential, id.Trust, id.Step = credential, authority.Bundle(), v.Keys.Rotation.Step
	})
}

// takeSecrets returns the node authority.
func (f Participant) takeSecrets(ctx context.Context, v membership.View, own pki.Certificate) (*pki.CA, error) {
	held, seated := f.ControllerSecrets.Peek(ctx)
	rotator, quorate := f.Rotator.Peek(ctx)
	if away := v.HeldUpBy(); len(away) > 0 {
		return nil, fmt.Errorf("it does not restart while %s is away", away[0])
	} else if !seated || !quorate {
		return nil, errors.New("waiting for etcd")
	}
	set, err := castore.Read(ctx, rotator.Etcd)
	if err != nil {
		return nil, err
	}
	seat := identity.ControllerSecrets{ID: held.ID, Secrets: held.Secrets}
	seat.CAs = pki.Set{pki.Node: set[pki.Node], pki.Etcd: set[pki.Etcd]}
	if r := v.Keys.Rotation; r.KeyID != "" {
		if seat.ClusterKey.ID() != r.KeyID && seat.OtherKey == nil {
			if seat.OtherKey, err = pki.OpenEnvelope(own.Key, r.Envelopes[v.Self]); err != nil {
				return nil, err
			}
		}
		if r.Stage != membership.TrustBoth && seat.ClusterKey.ID() != r.KeyID {
			seat.ClusterKey, seat.OtherKey = seat.OtherKey, seat.ClusterKey
		}
		if r.Stage == membership.DropOld {
			seat.OtherKey = nil
		}
	}
	opened, err := set.Open(seat.Keys())
	if err != nil {
		return nil, err
	}
	// In this order, the seat on disk always opens the copy.
	if err := castore.Cache(layout.PKICache, set); err != nil {
		return nil, err
	}
	return opened[pki.Node], identity.ControllerSecretsFormat.Save(layout.ControllerSecrets, seat)
}

// report lets the rotation go on, once Kubernetes runs on what the node holds now.
func (f Participant) report(ctx context.Context, v membership.View) error {
	all, _ := f.Services.Statuses()
	if !awaitsSeat(all, v.Members[v.Self]) {
		if err := checkKubernetes(all, f.Current.Get(ctx).Cluster.Slowdown); err != nil {
			return err
		}
	}
	if rotator, ok := f.Rotator.Peek(ctx); ok {
		return rotator.Store.TookStep(ctx, v.Self, v.Keys.Rotation.Step)
	}
	return f.Peers.Get(ctx).TookStep(ctx, v.Keys.Rotation.Step)
}

// awaitsSeat reports whether the node is a controller that has not started Kubernetes because it has no seat.
// It gets none until the rotation has ended, so the rotation must not wait for that. Nothing on it holds an old root.
func awaitsSeat(all []graph.Status, self *membership.Member) bool {
	duties, _ := graph.Find(all, membership.Name)
	return self.Has(config.Controller) && !self.InEtcd() && duties.State == graph.Starting
}

func checkKubernetes(all []graph.Status, slowdown int) error {
	for _, name := range []string{"kubernetes", kubelink.APIServer, kubelink.ControllerManager, kubelink.Kubelet} {
		if s, found := graph.Find(all, name); found && !s.State.Good() {
			return errors.New(graph.Explain(all, name))
		}
	}
	// The kubelet gives pods their new tokens only once it has its Node, which may also be unready for reasons of its own.
	s, found := graph.Find(all, kubelink.Node)
	if found && !s.State.Good() && time.Since(s.Since) < time.Minute*time.Duration(slowdown) {
		return errors.New(graph.Explain(all, kubelink.Node))
	}
	return nil
}
