package carotation

import (
	"context"
	"crypto/ecdsa"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/reconcile"
	"github.com/keelson-os/keelson/services/cluster/castore"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/cluster/peerapi"
	"github.com/keelson-os/keelson/services/node/identity"
)

// Name is the name of the [Participant]'s service.
const Name = "rotation"

const (
	// attemptTimeout is multiplied by the slowdown.
	attemptTimeout = 10 * time.Second
	attemptPause   = time.Second
)

// Services is the node's service graph.
type Services interface {
	Statuses() ([]graph.Status, <-chan struct{})
	Restart(name string) error
}

// Participant is the service "rotation". It runs on every node, and takes that node's steps.
type Participant struct {
	Services Services

	Current           *graph.Value[*identity.Identity]
	Peers             *graph.Value[*peerapi.Node]
	ControllerSecrets *graph.Value[*identity.ControllerSecrets]
	Rotator           *graph.Value[Rotator]
}

// Service declares the service for the graph. It needs the identity, so a step restarts it along with all the rest.
func (p Participant) Service() graph.Service {
	return graph.Service{
		Name:        Name,
		Description: "Switches this node to new CAs during a rotation",
		Reason:      reason.RotationFailed,
		Needs:       graph.Keys(p.Current, p.Peers),
		Watches:     graph.Keys(p.ControllerSecrets, p.Rotator),
		Run:         p.run,
	}
}

func (p Participant) run(ctx context.Context) error {
	node := p.Peers.Get(ctx)
	if err := node.Trust(p.Current.Get(ctx)); err != nil {
		return err
	}
	graph.Ready(ctx)
	return reconcile.Loop{Inputs: reconcile.On(node.MemberCache), Step: p.step}.Run(ctx)
}

func (p Participant) step(ctx context.Context) (reconcile.Next, error) {
	id, v := p.Current.Get(ctx), p.Peers.Get(ctx).MemberCache.View()
	if !hasTurn(v) {
		graph.Describe(ctx, "")
		return reconcile.OnChange(), nil
	}
	attempt, cancel := context.WithTimeout(ctx, attemptTimeout*time.Duration(id.Cluster.Slowdown))
	defer cancel()
	if id.Step >= v.Keys.Rotation.Step { // The node has saved the step, and restarted.
		if err := p.report(attempt, v); err != nil {
			graph.Describe(ctx, fmt.Sprint(err))
		}
		return reconcile.After(attemptPause), nil
	}
	hold, err := p.lockAndSave(attempt, v)
	if err != nil {
		graph.Describe(ctx, fmt.Sprint(err))
		return reconcile.After(attemptPause), nil
	}
	hold.ReleaseWhenDown()
	graph.Log(ctx).Info("restarting the services that use the CAs", "stage", v.Keys.Rotation.Stage)
	return reconcile.Done(), p.Services.Restart(identity.TrustService)
}

// hasTurn reports whether this node is to take the rotation's step.
func hasTurn(v membership.View) bool {
	self := v.Members[v.Self]
	behind := self.Accepted() && self.Step < v.Keys.Rotation.Step // This spares the walk over all members.
	return behind && slices.Contains(v.Due(), v.Self)
}

// lockAndSave takes the restart lock first, since a node that has saved a step must restart.
func (p Participant) lockAndSave(ctx context.Context, v membership.View) (*membership.Hold, error) {
	if v.Members[v.Self].InEtcd() {
		if away := v.HeldUpBy(); len(away) > 0 {
			return nil, fmt.Errorf("it does not restart while %s is away", away[0])
		}
	}
	outage := membership.Outage{Kind: membership.Brief, Purpose: "a rotation"}
	hold, err := p.Peers.Get(ctx).MemberCache.TakeLock(ctx, outage)
	if err != nil {
		return nil, fmt.Errorf("it does not restart yet: %w", err)
	}
	if err := p.save(ctx, v); err != nil {
		hold.Release()
		return nil, err
	}
	return hold, nil
}

// save writes all that the node is to hold at the step. The identity comes last, since it records the step.
func (p Participant) save(ctx context.Context, v membership.View) error {
	certificate, ca, err := p.renewCertificate(ctx, v)
	if err != nil {
		return err
	}
	credential, err := certificate.PEM()
	if err != nil {
		return err
	}
	return identity.Change(layout.Identity, func(id *identity.Identity) {
		id.Credential, id.Trust, id.Step = credential, ca.Bundle(), v.Keys.Rotation.Step
	})
}

// renewCertificate returns the node's next certificate and the node CA. A controller first saves its new secrets, and
// then signs the certificate itself. Any other node asks a controller.
func (p Participant) renewCertificate(ctx context.Context, v membership.View) (pki.Certificate, *pki.CA, error) {
	if !v.Members[v.Self].InEtcd() {
		return p.Peers.Get(ctx).Certify(ctx, v.Keys.Rotation.Step)
	}
	id := p.Current.Get(ctx)
	own, err := pki.ParseCertificate(id.Credential)
	if err != nil {
		return pki.Certificate{}, nil, err
	}
	ca, err := p.saveSecrets(ctx, v, own.Key)
	if err != nil {
		return pki.Certificate{}, nil, err
	}
	renewed, err := ca.IssueFor(identity.Request(id.Name), own.Key)
	return renewed, ca, err
}

// saveSecrets saves a controller's secrets and its copy of the CAs for the step, and returns the node CA.
func (p Participant) saveSecrets(ctx context.Context, v membership.View, own *ecdsa.PrivateKey) (*pki.CA, error) {
	held, hasSecrets := p.ControllerSecrets.Peek(ctx)
	rotator, hasQuorum := p.Rotator.Peek(ctx)
	if !hasSecrets || !hasQuorum {
		return nil, errors.New("waiting for etcd")
	}
	cas, err := castore.Read(ctx, rotator.Etcd)
	if err != nil {
		return nil, err
	}
	secrets, err := secretsAt(v.Keys.Rotation, held.Secrets, cas, v.Self, own)
	if err != nil {
		return nil, err
	}
	opened, err := cas.Open(secrets.Keys())
	if err != nil {
		return nil, err
	}
	// In this order, the secrets on disk always open the copy on disk, wherever the power is cut.
	if err := castore.Cache(layout.PKICache, cas); err != nil {
		return nil, err
	}
	next := identity.ControllerSecrets{ID: held.ID, Secrets: secrets}
	if err := identity.ControllerSecretsFormat.Save(layout.ControllerSecrets, next); err != nil {
		return nil, err
	}
	return opened[pki.Node], nil
}

// report lets the rotation go on, once Kubernetes runs again with the node's new certificates.
func (p Participant) report(ctx context.Context, v membership.View) error {
	all, _ := p.Services.Statuses()
	if err := checkWorks(all, v.Members[v.Self], p.Current.Get(ctx).Cluster.Slowdown); err != nil {
		return err
	}
	if rotator, ok := p.Rotator.Peek(ctx); ok {
		return rotator.Store.TookStep(ctx, v.Self, v.Keys.Rotation.Step)
	}
	return p.Peers.Get(ctx).TookStep(ctx, v.Keys.Rotation.Step)
}

// checkWorks says why a node with these services must not report its step yet, or returns nil.
func checkWorks(all []graph.Status, self *membership.Member, slowdown int) error {
	// A joining controller starts Kubernetes only when it is in etcd, and it gets there only when the rotation has
	// ended. The rotation must not wait for that, and need not, since nothing on the node uses an old CA.
	roles, _ := graph.Find(all, membership.Name)
	if self.Has(config.Controller) && !self.InEtcd() && roles.State == graph.Starting {
		return nil
	}
	for _, name := range []string{"kubernetes", kubelink.APIServer, kubelink.ControllerManager, kubelink.Kubelet} {
		if s, ok := graph.Find(all, name); ok && !s.State.Good() {
			return errors.New(graph.Explain(all, name))
		}
	}
	// The kubelet gives pods their new tokens only once it has its Node. That wait has a limit, since the Node may be
	// unready for reasons of its own.
	s, ok := graph.Find(all, kubelink.Node)
	if ok && !s.State.Good() && time.Since(s.Since) < time.Minute*time.Duration(slowdown) {
		return errors.New(graph.Explain(all, kubelink.Node))
	}
	return nil
}
