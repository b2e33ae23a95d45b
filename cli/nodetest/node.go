package nodetest

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/contact"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/cli/state"
)

// A Node answers Status, ListNodes, ListServices and Contact. Every other call is unimplemented.
type Node struct {
	nodev1.UnimplementedNodeServer
	nodev1.UnimplementedClusterServer
	nodev1.UnimplementedHostServer
	nodev1.UnimplementedMachineServer
	nodev1.UnimplementedRecoveryServer

	Name string
	// Secret is the one that Contact proves. Set it before the node is added.
	Secret string
	// Certificate is the one that it serves with, once it has been added.
	Certificate *x509.Certificate
	// Revoked makes it refuse its status, as a node does to a revoked user.
	Revoked atomic.Bool

	cluster *Cluster
	address string
	server  *grpc.Server
	stopped atomic.Bool

	mu     sync.Mutex
	status *nodev1.StatusResponse
}

// Worker returns a node that is ready, and only a worker.
func Worker(name string) *Node {
	return &Node{Name: name, status: &nodev1.StatusResponse{
		Name:      name,
		MachineId: "machine-" + name,
		BootId:    rand.Text(),
		Roles:     []string{config.Worker},
		Ready:     true,
	}}
}

// Controller returns a node that is ready, has both roles, and is part of a quorum.
func Controller(name string) *Node {
	n := Worker(name)
	n.status.Roles = []string{config.Controller, config.Worker}
	n.status.Serving = true
	n.status.Etcd = "follower"
	return n
}

func (n *Node) fake() *Node { return n }

// Address returns the node as the home lists it, once it has been added.
func (n *Node) Address() state.Node { return state.Node{Name: n.Name, NodeAPI: n.address} }

// Edit changes the node's status.
func (n *Node) Edit(change func(*nodev1.StatusResponse)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change(n.status)
}

// Current returns a copy of the node's status.
func (n *Node) Current() *nodev1.StatusResponse {
	n.mu.Lock()
	defer n.mu.Unlock()
	return proto.CloneOf(n.status)
}

// NewBoot makes the node look as if it had restarted.
func (n *Node) NewBoot() {
	n.Edit(func(s *nodev1.StatusResponse) { s.BootId = rand.Text() })
}

// Stop closes the node's port. The other nodes list it as disconnected.
func (n *Node) Stop() {
	n.stopped.Store(true)
	n.server.Stop()
}

// Record notes an event in the node's cluster, as "NAME: event".
func (n *Node) Record(event string) { n.cluster.Record(n.Name + ": " + event) }

// Refusal returns the error with which a node of this release refuses a call. A plain gRPC status stands for the
// refusal of a node of the first release, which sends no codes.
func Refusal(grpcCode codes.Code, code reason.Code, message string) error {
	s, err := status.New(grpcCode, message).
		WithDetails(&errdetails.ErrorInfo{Domain: reason.Domain, Reason: string(code)})
	if err != nil {
		return err
	}
	return s.Err()
}

// Status returns what Edit has left.
func (n *Node) Status(context.Context, *nodev1.StatusRequest) (*nodev1.StatusResponse, error) {
	if n.Revoked.Load() {
		return nil, status.Error(codes.PermissionDenied, "the user ada is revoked")
	}
	return n.Current(), nil
}

// ListNodes derives each member from its status.
func (n *Node) ListNodes(context.Context, *nodev1.ListNodesRequest) (*nodev1.ListNodesResponse, error) {
	reply := &nodev1.ListNodesResponse{}
	for _, other := range n.cluster.members() {
		s := other.Current()
		m := &nodev1.Member{
			Name:       other.Name,
			Roles:      s.GetRoles(),
			MachineId:  s.GetMachineId(),
			Connected:  !other.stopped.Load(),
			EtcdLeader: s.GetEtcd() == "leader",
		}
		if slices.Contains(s.GetRoles(), config.Controller) {
			m.Etcd = "voter"
		}
		reply.Members = append(reply.Members, m)
	}
	return reply, nil
}

// ListServices returns no service.
func (n *Node) ListServices(context.Context, *nodev1.ListServicesRequest) (*nodev1.ListServicesResponse, error) {
	return &nodev1.ListServicesResponse{}, nil
}

// Contact proves Secret, and does not check the caller's proof.
func (n *Node) Contact(ctx context.Context, _ *nodev1.ContactRequest) (*nodev1.ContactResponse, error) {
	caller, _ := peer.FromContext(ctx)
	cas := n.Current().GetAuthorities()
	proof, err := contact.Prove(caller.AuthInfo.(credentials.TLSInfo).State, contact.Node, n.Secret, cas)
	return &nodev1.ContactResponse{Proof: proof, Authorities: cas}, err
}
