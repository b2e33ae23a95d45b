package members

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/cli/wait"
)

// consoleLag is how long a line may take to appear on a local machine's console.
const consoleLag = 5 * time.Second

// ReadmitOptions are those of [Readmit]. Any may be empty.
type ReadmitOptions struct {
	Address string
	// Fingerprint is that of the new key, as the machine's console shows it.
	Fingerprint string
	Roles       []string
	Group       string
	// RecoveryKeyFile is read only if the node turns the home's own key away.
	RecoveryKeyFile string
	// Local is the home's local machine of the node's name.
	Local *LocalMachine
}

// A LocalMachine is one whose console this host can read.
type LocalMachine struct {
	NodeAPI, Kubernetes string
	// Console returns the lines that have come since the last call.
	Console func() []string
}

// A readmission is one run of [Readmit].
type readmission struct {
	ReadmitOptions
	cluster conn.Cluster
	// node is with whoever answers at the node's address. A copy of its disk would have every key and secret that the
	// node has, so none is asked for, and the session is told only what is public.
	node *conn.Session
	// controller is with a node that the cluster's CAs vouch for.
	controller *conn.Session
}

// Readmit takes a node back that the cluster has shut out, under a new key, and waits until it is ready. It can be run
// again after an interruption at any point.
func Readmit(ctx context.Context, cluster conn.Cluster, name string, o ReadmitOptions) error {
	if err := o.check(name); err != nil {
		return err
	}
	r := readmission{ReadmitOptions: o, cluster: cluster.Whole()}
	known, err := cluster.State()
	if err != nil {
		return err
	}
	last := known.LastSeen(name)
	known.Drop(name) // A former controller may still take itself for one.
	r.controller, err = r.cluster.AnyController(ctx, known.Entrances())
	if err != nil {
		return fmt.Errorf("reach a controller other than %s: %w", name, err)
	}
	defer r.controller.Close()
	listed, err := r.listed(ctx, name)
	if err != nil {
		return err
	}
	node, err := o.locate(last, listed)
	if err != nil {
		return err
	}
	var servingKey string
	r.node, servingKey, err = r.dial(ctx, node)
	if err != nil {
		return conn.Named(name, err)
	}
	defer r.node.Close()
	return conn.Named(name, r.run(ctx, listed, servingKey))
}

func (o ReadmitOptions) check(name string) error {
	if err := config.CheckName(name); err != nil {
		return err
	}
	if o.Roles == nil {
		return nil
	}
	_, err := config.ParseRoles(o.Roles)
	return err
}

// listed returns the member of a name, or nil. It first waits for a removal that is under way.
func (r readmission) listed(ctx context.Context, name string) (*nodev1.Member, error) {
	all, err := r.cluster.MembersKnownTo(ctx, r.controller)
	if err != nil {
		return nil, conn.Named(r.controller.Node.Name, err)
	}
	i := slices.IndexFunc(all, func(m *nodev1.Member) bool { return m.GetName() == name })
	if i < 0 {
		return nil, nil
	}
	if !all[i].GetLeaving() {
		return all[i], nil
	}
	r.cluster.UI.Progress(name + ": waiting for its removal to end")
	return all[i], awaitChange(ctx, r.cluster, name, func(m *nodev1.Member) bool { return !m.GetLeaving() })
}

// locate returns the node with the address to call it at. last is what the home knows of it.
func (o ReadmitOptions) locate(last state.Node, listed *nodev1.Member) (state.Node, error) {
	switch {
	case o.Address != "":
		node := conn.NodeAt(last.Name, o.Address)
		if node.NodeAPI != last.NodeAPI {
			last.NodeAPI, last.Kubernetes = node.NodeAPI, node.Kubernetes
		}
	case o.Local != nil:
		last.NodeAPI, last.Kubernetes = o.Local.NodeAPI, o.Local.Kubernetes
	case last.NodeAPI != "":
	case listed.GetAddress() != "":
		last = last.At(listed.GetAddress())
	default:
		return last, fmt.Errorf("this home does not know where %s is; give the address on its console with --at",
			last.Name)
	}
	return last, nil
}

// dial returns a session with whoever answers as the node, and the fingerprint of the key that they serve with.
func (r readmission) dial(ctx context.Context, node state.Node) (*conn.Session, string, error) {
	user, err := r.cluster.Home.Admin()
	if err != nil {
		return nil, "", err
	}
	s, servingKey, userErr := dialUnpinned(ctx, node, user)
	if userErr == nil {
		return s, servingKey, nil
	}
	// How a node turns a key away depends on who is first to see the connection end, so any failure may mean that.
	if recoveryKey, err := state.RecoveryCredential(r.RecoveryKeyFile); err == nil {
		if s, servingKey, err := dialUnpinned(ctx, node, recoveryKey); err == nil {
			return s, servingKey, nil
		}
	}
	if conn.IsDenied(userErr) || reason.Of(userErr) == reason.UnknownKey {
		return nil, "", reason.UnknownKey.New("it knows only the users that the cluster had when it left; " +
			"run this as one of those admins, or name the recovery key of that time with --key")
	}
	return nil, "", userErr
}

func dialUnpinned(ctx context.Context, node state.Node, key tls.Certificate) (*conn.Session, string, error) {
	ctx, cancel := context.WithTimeout(ctx, conn.CallTimeout)
	defer cancel()
	c, servingKey, err := client.Unpinned(ctx, node.NodeAPI, key)
	if err != nil {
		return nil, "", fmt.Errorf("%w; if it has moved, give its address with --at", err)
	}
	s, err := conn.Begin(ctx, c, node)
	return s, servingKey, err
}

func (r readmission) run(ctx context.Context, listed *nodev1.Member, servingKey string) error {
	node, u := r.node.Node, r.cluster.UI
	prepared, err := r.prepare(ctx, servingKey)
	if err != nil {
		return err
	}
	sameMachine := listed.GetMachineId() == prepared.GetApplicant().GetMachineId()
	if sameMachine && conn.IsConnected(listed) && !prepared.GetShutOut() {
		u.Progress(node.Name + ": it is a member already, so nothing was changed")
		return wait.Ready(ctx, r.cluster, wait.Watch{Node: node, Timeout: wait.StartTimeout})
	}
	admitted, err := r.admit(ctx, prepared.GetApplicant())
	if err != nil {
		return err
	}
	if err := r.handOver(ctx, admitted); err != nil {
		return fmt.Errorf("the cluster has taken its new key, but the node has not: %w; run this command again",
			conn.Plain(err))
	}
	as := strings.Join(admitted.GetRoles(), " and ")
	if admitted.GetGroup() != "" {
		as += " in the group " + admitted.GetGroup()
	}
	u.Progress(node.Name + ": restarting with its new key, as a " + as)
	watch := wait.Watch{Node: node, Timeout: wait.StartTimeout, OldBoot: r.node.LastStatus.GetBootId()}
	if err := wait.Ready(ctx, r.cluster, watch); err != nil {
		return err
	}
	// Only a controller's word shows that it is the new key which has come back.
	if err := awaitChange(ctx, r.cluster, node.Name, conn.IsConnected); err != nil {
		return err
	}
	u.Progress(node.Name + `: readmitted; "keelson volumes list" shows its volumes`)
	return nil
}

// prepare has the node make its new key.
func (r readmission) prepare(ctx context.Context, servingKey string) (*nodev1.PrepareReadmissionResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, conn.CallTimeout)
	defer cancel()
	prepared, err := r.node.Recovery().PrepareReadmission(ctx, &nodev1.PrepareReadmissionRequest{
		Authorities:    r.controller.LastStatus.GetAuthorities(),
		AuthorityChain: r.controller.LastStatus.GetAuthorityChain(),
	})
	if status.Code(err) == codes.Unimplemented {
		return nil, errors.New(`it runs a release that cannot be readmitted, so it returns only by "keelson reset", ` +
			"which destroys its volumes")
	}
	if err != nil {
		return nil, err
	}
	// The cluster asks for no comparison if the old key is a member's, so the node must have proved that it has it.
	if fingerprint(prepared.GetApplicant().GetOldKey()) != servingKey {
		return nil, errors.New("it does not serve with the key that it says is its own; nothing was changed")
	}
	return prepared, nil
}

func fingerprint(key []byte) string {
	return client.Fingerprint(&x509.Certificate{RawSubjectPublicKeyInfo: key})
}

// admit has the cluster take the new key, after a comparison with the console if the cluster or the user wants one.
func (r readmission) admit(ctx context.Context, applicant *nodev1.Applicant) (*nodev1.ReadmitNodeResponse, error) {
	request := &nodev1.ReadmitNodeRequest{
		Name:      r.node.Node.Name,
		Applicant: applicant,
		Roles:     r.Roles,
		Group:     strings.ToLower(r.Group),
	}
	if r.Fingerprint == "" {
		admitted, err := r.requestAdmission(ctx, request)
		if reason.Of(err) != reason.KeyNotCompared {
			return admitted, err
		}
	}
	if err := r.compare(ctx, fingerprint(applicant.GetNewKey())); err != nil {
		return nil, err
	}
	request.Compared = true
	return r.requestAdmission(ctx, request)
}

func (r readmission) requestAdmission(
	ctx context.Context, request *nodev1.ReadmitNodeRequest,
) (*nodev1.ReadmitNodeResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, conn.CallTimeout)
	defer cancel()
	admitted, err := r.controller.Cluster().ReadmitNode(ctx, request)
	if status.Code(err) == codes.Unimplemented {
		return nil, fmt.Errorf(`%s runs a release that readmits no node; run "keelson upgrade" first`,
			r.controller.Node.Name)
	}
	return admitted, err
}

// compare never takes --yes for an answer, and shows the key only to somebody who is asked to look at the console.
func (r readmission) compare(ctx context.Context, newKey string) error {
	differs := reason.KeyNotCompared.New("whoever answers at " + r.node.Node.NodeAPI + " does not have the key on " +
		"the console, and may be a copy of the machine; nothing was changed. The node makes a new key in each boot")
	switch {
	case r.Fingerprint != "":
		if strings.ToLower(strings.Join(strings.Fields(r.Fingerprint), "")) != newKey {
			return differs
		}
		return nil
	case r.Local != nil:
		if !r.Local.shows(ctx, newKey) {
			return cmp.Or(ctx.Err(), differs)
		}
		return nil
	default:
		return r.cluster.UI.Ask(ctx, ui.Question{
			Prompt: "A copy of its disk could answer in its place. " +
				`Does the machine's own console show "new key ` + newKey + `"? [y/N] `,
			NoTerminal: "its console now shows a new key; run this again, and give that key with --fingerprint",
		})
	}
}

// shows waits until a key is the last new one on the console, which lags behind the node and has its earlier boots too.
func (m LocalMachine) shows(ctx context.Context, key string) bool {
	var last string
	err := wait.Within(ctx, consoleLag, func() (bool, error) {
		for _, line := range m.Console() {
			_, text, _ := strings.Cut(line, layout.ConsoleTag)
			if shown, ok := strings.CutPrefix(text, layout.ConsoleNewKey); ok {
				last = shown
			}
		}
		return last == key, nil
	})
	return err == nil
}

// handOver records the node and its revoked key in the home, and has it fetch its certificate and reboot.
func (r readmission) handOver(ctx context.Context, admitted *nodev1.ReadmitNodeResponse) error {
	ctx, cancel := context.WithTimeout(ctx, 4*conn.CallTimeout) // The node may try several controllers.
	defer cancel()
	controller, err := r.controller.Status(ctx, &nodev1.StatusRequest{})
	if err != nil {
		return err
	}
	r.cluster.KeepRevocations(controller.GetRevocations())
	if err := r.cluster.Home.Edit(func(known *state.Cluster) { known.Put(r.node.Node) }); err != nil {
		return err
	}
	_, err = r.node.Recovery().Readmit(ctx, &nodev1.ReadmitRequest{
		BootId:         r.node.LastStatus.GetBootId(),
		Authorities:    controller.GetAuthorities(),
		AuthorityChain: controller.GetAuthorityChain(),
		Controllers:    admitted.GetControllers(),
	})
	return err
}
