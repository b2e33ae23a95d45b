package namespaces

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	grpccredentials "google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/node/identity"
)

// A caller is somewhere on the network, with all the credentials that it has.
type caller struct {
	name    string
	network rig.Network
	// node is for the node API and the peer API. kubernetes and token are for the rest.
	node, kubernetes tls.Certificate
	token            string
	// member and bootID are a node's.
	member, bootID string
}

// callers returns them by their letters. People call from a pod, from where more can be reached than from the LAN.
//
//	s  a stranger on the LAN    a  an admin       f  a former admin, who is revoked
//	p  a pod                    o  an operator    k  the recovery key
//	w  a worker                 r  a reader       x  a node that was removed
func (c *guarded) callers(t *testing.T) map[string]caller {
	pod := c.nodes["w"].Inside().PodNetwork(t, "web")
	unknown := must[pki.Certificate](t)(pki.SelfSigned(pki.Request{Name: "admin", Client: true})).TLS()
	person := func(name, role string) caller {
		cli := c.AddUser(t, name, role)
		return caller{name: "the " + role + " " + name, network: pod, kubernetes: certificateOf(t, cli),
			node: must[tls.Certificate](t)(state.Home(cli.Home).Admin())}
	}
	member := func(name string) caller {
		n := c.nodes[name]
		id := must[*identity.Identity](t)(identity.Load(n.stored(layout.Identity)))
		kubelet := n.Inside().Path(kubecerts.Dir(layout.KubeCredentials).Certificate(kubecerts.Kubelet))
		return caller{name: "the node " + name, network: n.Inside().Network(), member: name,
			bootID:     clitest.Rows[clitest.Status](t, c.CLI, "--node", name, "status")[0].BootID,
			node:       must[pki.Certificate](t)(pki.ParseCertificate(id.Credential)).TLS(),
			kubernetes: must[tls.Certificate](t)(tls.LoadX509KeyPair(kubelet, kubelet))}
	}
	all := map[string]caller{
		"s": {name: "a stranger", network: c.stranger.Inside().Network(), node: unknown, kubernetes: unknown},
		"p": {name: "a pod", network: pod, node: unknown,
			token: c.Shell(t, "web", "cat /var/run/secrets/kubernetes.io/serviceaccount/token")},
		"w": member("w"),
		"x": member("x"),
		"a": person("ann", "admin"),
		"o": person("otto", "operator"),
		"r": person("rita", "reader"),
		"f": person("fred", "admin"),
		"k": {name: "the recovery key", network: pod,
			node: must[tls.Certificate](t)(state.RecoveryCredential(state.Home(c.Home).RecoveryFile()))},
	}
	c.Run(t, "users", "revoke", "fred")
	c.Run(t, "nodes", "remove", "x", "--yes", "--force")
	c.nodes["x"].AwaitConsole(t, "no longer accepts this node")
	return all
}

func certificateOf(t *testing.T, cli clitest.CLI) tls.Certificate {
	return *must[*tls.Certificate](t)(cli.Credential(t).GetClientCertificate(nil))
}

// A door is a socket that a node listens on.
type door struct {
	// socket is "PROTOCOL PORT". That of a port which differs at each boot has the process's name in its place.
	socket string
	// address is where to call it, if not at the node's own.
	address string
	// use returns nil only if the caller is served.
	use func(ctx context.Context, who caller, conn net.Conn) error
	// These have the letters of who can connect, a colon, and those of who is then served.
	onController, onWorker string
}

const everyone, insiders = "spwxaorfk", "pwaorfk"

func doors() []door {
	return []door{
		{"tcp 7443", "", askStatus, everyone + ":aork", everyone + ":aork"},
		{"tcp 7444", "", askTime, everyone + ":w", everyone + ":"},
		{"tcp 6443", "", get("/api"), everyone + ":pwaor", ":"},
		{"tcp 10250", "", get("/pods"), insiders + ":a", insiders + ":a"},
		{"tcp 7445", "", get("/metrics"), insiders + ":", insiders + ":"},
		{"tcp 10259", "", get("/metrics"), insiders + ":a", ":"},
		{"tcp 10257", "", get("/metrics"), insiders + ":a", ":"},
		{"tcp 10256", "", getPlain("/healthz"), everyone + ":" + everyone, everyone + ":" + everyone},
		{"tcp 10249", "", getPlain("/metrics"), insiders + ":" + insiders, insiders + ":" + insiders},
		{"tcp 9153", "", getPlain("/metrics"), insiders + ":" + insiders, insiders + ":" + insiders},
		{"tcp 2381", "", getPlain("/metrics"), insiders + ":" + insiders, ":"},
		{"tcp 2379", "", nil, ":", ":"},
		{"tcp 2380", "", nil, ":", ":"},
		{"tcp runtime", "", nil, ":", ":"}, // for exec and the like, on loopback
		{"tcp 7453", "", nil, ":", ":"},    // only through the Service kube-dns
		{"udp 7453", "", askDNS, everyone + ":", everyone + ":"},
		// Each node answers its own pods at this address. The stranger has a route to the controller's.
		{"tcp 53", layout.DNSAddress, askDNS, insiders + ":" + insiders, insiders + ":" + insiders},
		{"udp 53", layout.DNSAddress, askDNS, everyone + ":" + insiders, everyone + ":" + insiders},
	}
}

func askStatus(ctx context.Context, who caller, conn net.Conn) error {
	client, err := who.dialNodeAPI(func(context.Context, string) (net.Conn, error) { return conn, nil })
	if err != nil {
		return err
	}
	defer client.Close()
	_, err = nodev1.NewNodeClient(client).Status(ctx, &nodev1.StatusRequest{})
	return err
}

func (who caller) dialNodeAPI(dial func(context.Context, string) (net.Conn, error)) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///node", grpc.WithContextDialer(dial),
		grpc.WithTransportCredentials(grpccredentials.NewTLS(rig.Presenting(who.node))))
}

// askTime makes the call of the peer API that any member may.
func askTime(_ context.Context, who caller, conn net.Conn) error {
	config := rig.Presenting(who.node)
	config.NextProtos = []string{"keelson-peer/1"}
	secure := tls.Client(conn, config)
	fmt.Fprintf(secure, `{"call": "time", "name": %q, "bootID": %q}`+"\n", who.member, who.bootID)
	var reply struct{ Time time.Time }
	if err := json.NewDecoder(secure).Decode(&reply); err != nil || reply.Time.IsZero() {
		return errors.Join(errors.New("it has not told the time"), err)
	}
	return nil
}

// request returns the answer's head. Its body is still to come.
func (who caller) request(ctx context.Context, conn net.Conn, path string, header http.Header) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://node"+path, nil)
	if err != nil {
		return nil, err
	}
	if request.Header = header; who.token != "" {
		request.Header.Set("Authorization", "Bearer "+who.token)
	}
	secure := tls.Client(conn, rig.Presenting(who.kubernetes))
	if err := request.Write(secure); err != nil {
		return nil, err
	}
	return http.ReadResponse(bufio.NewReader(secure), request)
}

func get(path string) func(context.Context, caller, net.Conn) error {
	return func(ctx context.Context, who caller, conn net.Conn) error {
		response, err := who.request(ctx, conn, path, http.Header{})
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return errors.New(response.Status)
		}
		return nil
	}
}

// getPlain is [get] without TLS or credentials.
func getPlain(path string) func(context.Context, caller, net.Conn) error {
	return func(_ context.Context, _ caller, conn net.Conn) error {
		fmt.Fprintf(conn, "GET %s HTTP/1.0\r\n\r\n", path)
		answer, err := io.ReadAll(conn)
		if !bytes.HasPrefix(answer, []byte("HTTP/1.0 200 ")) {
			return errors.Join(fmt.Errorf("it has answered %.40q", answer), err)
		}
		return nil
	}
}

func askDNS(ctx context.Context, _ caller, conn net.Conn) error {
	question := new(dns.Msg).SetQuestion("kubernetes.default.svc.cluster.local.", dns.TypeA)
	client := dns.Client{Timeout: rig.SilenceMeansDropped}
	_, _, err := client.ExchangeWithConnContext(ctx, question, &dns.Conn{Conn: conn})
	return err
}

// try returns whether a caller can connect, and why it is not served.
func (d door) try(ctx context.Context, who caller, port uint16, node netip.Addr) (connects bool, refusal error) {
	protocol, _, _ := strings.Cut(d.socket, " ")
	if d.address != "" {
		node = netip.MustParseAddr(d.address)
	}
	connecting, cancel := context.WithTimeout(ctx, rig.SilenceMeansDropped)
	defer cancel()
	conn, err := who.network.Dial(connecting, protocol, netip.AddrPortFrom(node, port).String())
	if err != nil {
		return false, err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(patience)); err != nil || d.use == nil {
		return true, err
	}
	return true, d.use(ctx, who, conn)
}

// listeners returns the ports of a node's sockets that wait for callers, by their doors.
func (c *guarded) listeners(t *testing.T, node string) map[string]uint16 {
	type socket struct{ Protocol, Local, Remote, Process string }
	all := map[string]uint16{}
	for _, s := range clitest.Rows[socket](t, c.CLI, "--node", node, "inspect", "sockets") {
		local, err := netip.ParseAddrPort(s.Local)
		if remote, _ := netip.ParseAddrPort(s.Remote); err != nil || remote.Port() != 0 { // one that listens has none
			continue
		}
		name := strconv.Itoa(int(local.Port()))
		if strings.HasPrefix(s.Process, "runtime/") && local.Addr().IsLoopback() {
			name = "runtime"
		}
		all[strings.TrimSuffix(s.Protocol, "6")+" "+name] = local.Port()
	}
	return all
}

func (c *guarded) everyPortAndCallAsEveryone(t *testing.T) {
	callers := c.callers(t)
	callers["s"].network.Route(t, c.nodes["a"].Host.Addr(), layout.DNSAddress+"/32")
	for _, node := range []string{"a", "w"} {
		c.tryEveryPort(t, node, callers)
	}
	for letter, who := range callers {
		c.tryEveryCall(t, letter, who)
	}
	c.Shows(t, `"user":"rita","role":"reader"`, "--node", "a", "logs", "audit")
}

func (c *guarded) tryEveryPort(t *testing.T, node string, callers map[string]caller) {
	var tries sync.WaitGroup
	defer tries.Wait()
	for socket, port := range c.listeners(t, node) {
		i := slices.IndexFunc(doors(), func(d door) bool { return d.socket == socket })
		if i < 0 {
			t.Errorf("%s listens at %s, which has no row", node, socket)
			continue
		}
		d := doors()[i]
		connect, served, _ := strings.Cut(map[string]string{"a": d.onController, "w": d.onWorker}[node], ":")
		for letter, who := range callers {
			if who.member == node && d.address == "" { // as another worker, and not as itself
				who.network = c.nodes["b"].Inside().Network()
			}
			tries.Go(func() {
				connects, refusal := d.try(t.Context(), who, port, c.nodes[node].Host.Addr())
				if connects != strings.Contains(connect, letter) ||
					(refusal == nil) != strings.Contains(served, letter) {
					t.Errorf("%s of %s, as %s: connects: %t; refused with: %v", socket, node, who.name, connects,
						refusal)
				}
			})
		}
	}
}

// mayCall has a row for each call of the node API, with the letters of the callers who may make it.
var mayCall = map[protoreflect.Name]string{
	"Status": "aork",

	"Contact": "aor", "ListServices": "aor", "Logs": "aor", "IssueKubernetesCredential": "aor",
	"ListImages": "aor", "ListNodes": "aor", "Tunnel": "aor", "ListCertificates": "aor", "ListUsers": "aor",
	"ListTokens": "aor", "GetConfig": "aor", "ListRevisions": "aor", "Inspect": "aor", "Metrics": "aor",
	"ListBackups": "aor",

	"RestartService": "ao", "Reboot": "ao", "Shutdown": "ao", "Locate": "ao", "TakeBackup": "ao",
	"FetchBackup": "ao", "TakeWholeBackup": "ao",

	"PrepareFirmwareUpdate": "a", "EndContact": "a",

	"AddUser": "ak", "Unlock": "ak", "PrepareReadmission": "ak", "Readmit": "ak",

	"Adopt": "a", "Profile": "a", "ImportImages": "a", "RemoveImages": "a", "ConfirmConfig": "a",
	"CreateToken": "a", "RevokeToken": "a", "SetRoles": "a", "RemoveNode": "a", "ApplyConfig": "a",
	"GetManifests": "a", "ApplyLargeConfig": "a",
	"RollBackConfig": "a", "RevokeUser": "a", "RotateRoots": "a", "ReadFile": "a", "Capture": "a", "Debug": "a",
	"Update": "a", "TrySlot": "a", "Snapshot": "a", "Reset": "a", "PlanReset": "a", "ExamineDisk": "a",
	"GetMirror": "aor", "RebuildMirror": "a", "UseMirrorHalf": "a",
	"AdoptDisk": "a", "WipeDisk": "a", "RepairDisk": "a", "BackUpDisk": "a", "Restore": "a", "RecoverQuorum": "a",
	"DeleteBackup": "a", "ReplaceImageKey": "a", "ReplaceRecoveryKey": "a", "GetBootKeys": "a", "ReadBootFile": "a",
	"ReplaceBootKeys": "a", "ReadmitNode": "a", "ListVolumeDirectories": "a", "RestoreVolume": "a",
}

// turnedAway makes a call that changes nothing, and reports whether it was kept from its handler.
func turnedAway(t *testing.T, conn *grpc.ClientConn, method protoreflect.MethodDescriptor) (bool, error) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	request := dynamicpb.NewMessage(method.Input())
	for name, value := range map[protoreflect.Name]protoreflect.Value{
		"dry_run": protoreflect.ValueOfBool(true),
		"path":    protoreflect.ValueOfString("/proc/uptime"),
	} {
		if field := method.Input().Fields().ByName(name); field != nil {
			request.Set(field, value)
		}
	}
	name := "/" + string(method.Parent().FullName()) + "/" + string(method.Name())
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, name)
	if err == nil {
		_, _ = stream.SendMsg(request), stream.CloseSend() // the answer tells
		err = stream.RecvMsg(dynamicpb.NewMessage(method.Output()))
	}
	s := status.Convert(err)
	denied := s.Code() == codes.PermissionDenied && !strings.HasSuffix(s.Message(), "is not this node's")
	return denied || s.Code() == codes.Unavailable, err
}

func (c *guarded) tryEveryCall(t *testing.T, letter string, who caller) {
	conn := must[*grpc.ClientConn](t)(who.dialNodeAPI(func(ctx context.Context, _ string) (net.Conn, error) {
		return who.network.Dial(ctx, "tcp", c.at("a", 7443))
	}))
	defer conn.Close()
	services, calls := nodev1.File_node_v1_node_proto.Services(), 0
	for i := range services.Len() {
		for methods, j := services.Get(i).Methods(), 0; j < methods.Len(); j, calls = j+1, calls+1 {
			row, known := mayCall[methods.Get(j).Name()]
			if !known {
				t.Fatalf("%s has no row", methods.Get(j).FullName())
			}
			if refused, err := turnedAway(t, conn, methods.Get(j)); refused == strings.Contains(row, letter) {
				t.Errorf("%s as %s: %v", methods.Get(j).Name(), who.name, err)
			}
		}
	}
	if calls != len(mayCall) {
		t.Fatalf("there are %d calls, and %d rows", calls, len(mayCall))
	}
}
