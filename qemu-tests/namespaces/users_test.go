package namespaces

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/cmd/keelson/home"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/services/identity"
	"github.com/keelson-os/keelson/services/pki"
)

func TestPeople(t *testing.T) {
	if !apart(t) {
		return
	}
	// With two controllers, a reboot that is allowed is refused for the quorum's sake.
	c := newCluster(t)
	c.seed(t, "b", "controller")
	c.seed(t, "w", "worker")
	c.AwaitAllReady(t, 3)
	c.introduce(t, "b")
	clitest.InTurn(t, []clitest.Step{
		{Name: "EveryCallAsEveryone", Run: c.everyCallAsEveryone},
		{Name: "RolesHoldInKubernetes", Run: c.rolesHoldInKubernetes},
		{Name: "RevokingEndsOpenStreams", Run: c.revokingEndsOpenStreams},
		{Name: "TheRecoveryKeyAloneGetsIn", Run: c.theRecoveryKeyAloneGetsIn},
	})
}

// mayCall has the initials of who may: admin, operator, reader and the recovery key.
var mayCall = map[protoreflect.Name]string{
	"Status": "aork",

	"Contact": "aor", "ListServices": "aor", "Logs": "aor", "IssueKubernetesCredential": "aor",
	"ListImages": "aor", "ListNodes": "aor", "Tunnel": "aor", "ListCertificates": "aor", "ListUsers": "aor",
	"ListTokens": "aor", "GetConfig": "aor", "ListRevisions": "aor", "Inspect": "aor", "Metrics": "aor",
	"ListBackups": "aor",

	"RestartService": "ao", "Reboot": "ao", "Shutdown": "ao", "Locate": "ao", "TakeBackup": "ao",
	"FetchBackup": "ao",

	"AddUser": "ak", "Unlock": "ak",

	"Adopt": "a", "Profile": "a", "ImportImages": "a", "RemoveImages": "a", "ConfirmConfig": "a",
	"CreateToken": "a", "RevokeToken": "a", "SetRoles": "a", "RemoveNode": "a", "ApplyConfig": "a",
	"RollBackConfig": "a", "RevokeUser": "a", "RotateRoots": "a", "ReadFile": "a", "Capture": "a", "Debug": "a",
	"Update": "a", "TrySlot": "a", "Snapshot": "a", "Reset": "a", "PlanReset": "a", "ExamineDisk": "a",
	"AdoptDisk": "a", "WipeDisk": "a", "RepairDisk": "a", "BackUpDisk": "a", "Restore": "a", "RecoverQuorum": "a",
	"DeleteBackup": "a",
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

func (c *cluster) everyCallAsEveryone(t *testing.T) {
	key := func(name, role string) tls.Certificate {
		return must[tls.Certificate](t)(home.Home(c.AddUser(t, name, role).Home).Admin())
	}
	worker := must[*identity.Identity](t)(identity.Load(c.nodes["w"].stored(layout.Identity)))
	callers := map[string]tls.Certificate{
		"admin":            key("ann", "admin"),
		"operator":         key("otto", "operator"),
		"reader":           key("rita", "reader"),
		"former admin":     key("fred", "admin"),
		"key for recovery": must[tls.Certificate](t)(home.RecoveryCredential(home.Home(c.Home).RecoveryFile())),
		"worker":           must[pki.Leaf](t)(pki.ParseLeaf(worker.Credential)).TLS(),
		"stranger":         must[pki.Leaf](t)(pki.SelfSigned(pki.Request{Name: "admin", Client: true})).TLS(),
	}
	c.Run(t, "--node", "a", "users", "revoke", "fred")
	for who, key := range callers {
		conn, services, calls := dial(t, c.nodes["a"].api, key), nodev1.File_node_v1_node_proto.Services(), 0
		for i := range services.Len() {
			for methods, j := services.Get(i).Methods(), 0; j < methods.Len(); j, calls = j+1, calls+1 {
				row, known := mayCall[methods.Get(j).Name()]
				if !known {
					t.Fatalf("%s has no row", methods.Get(j).FullName())
				}
				if refused, err := turnedAway(t, conn, methods.Get(j)); refused == strings.Contains(row, who[:1]) {
					t.Errorf("%s as the %s: %v", methods.Get(j).Name(), who, err)
				}
			}
		}
		if calls != len(mayCall) {
			t.Fatalf("there are %d calls, and %d rows", calls, len(mayCall))
		}
	}
	c.Shows(t, `"user":"rita","role":"reader"`, "--node", "a", "logs", "audit")
}

func (c *cluster) rolesHoldInKubernetes(t *testing.T) {
	reader, operator := c.AddUser(t, "rob", "reader"), c.AddUser(t, "olga", "operator")
	reader.AwaitOutput(t, "node/a\nnode/b\nnode/w", "kubectl", "get", "nodes,pods", "-o", "name")
	reader.Refuses(t, "orbidden", "kubectl", "patch", "node", "w", "-p", `{"spec": {"unschedulable": true}}`)
	reader.Refuses(t, "this needs the role admin, and rob has the role reader", "logs", "audit")
	awaitSuccess(t, operator, "kubectl", "drain", "w")
	for _, user := range []clitest.CLI{reader, operator} {
		user.Refuses(t, "Forbidden", "kubectl", "get", "secrets")
		user.Refuses(t, "Forbidden", "kubectl", "run", "p", "--image=i")
	}
	kubeconfig := operator.Kubeconfig(t)
	if text := string(must[[]byte](t)(os.ReadFile(kubeconfig))); strings.Contains(text, "client-key") {
		t.Errorf("a kubeconfig that renews itself holds a key:\n%s", text)
	}
	c.Shows(t, `keelson:user:olga ["keelson:operators"`,
		"kubectl", "--kubeconfig", kubeconfig, "auth", "whoami", "-o", "jsonpath={..username} {..groups}")

	key := reader.Run(t, "users", "key")
	c.With(key).Refuses(t, "that is the key of rob", "users", "add", "other", "--key=-")
	c.With(key).Refuses(t, "revoke that one first", "users", "add", "rob", "--key=-", "--role=admin")
	c.With(key).Refuses(t, `there is no role "boss"`, "users", "add", "rob", "--key=-", "--role=boss")
	c.With("ssh-rsa AAAA").Refuses(t, "is an SSH key", "users", "add", "rob", "--key=-")
}

func (c *cluster) revokingEndsOpenStreams(t *testing.T) {
	ada := c.AddUser(t, "ada", "admin")
	fixed := ada.Kubeconfig(t, "--ttl=30d")
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var waits []func() error
	for _, args := range [][]string{
		{"--node", "w", "logs", "init", "-f"},
		{"--node", "b", "kubectl", "get", "namespaces", "--watch"},
	} {
		cmd := ada.Command(ctx, args...)
		out := must[io.ReadCloser](t)(cmd.StdoutPipe())
		if err := cmd.Start(); err != nil || !bufio.NewScanner(out).Scan() {
			t.Fatalf("%s printed nothing: %v", args, err)
		}
		waits = append(waits, cmd.Wait)
	}
	began := time.Now()
	c.Run(t, "--node", "a", "users", "revoke", "ada")
	for _, wait := range waits {
		_ = wait() // kubectl ends a watch with 0
	}
	if t.Log("the streams ended after", time.Since(began)); ctx.Err() != nil {
		t.Error("a stream stayed open")
	}
	for _, command := range []string{"nodes list", "status", "--node w logs init", "reboot --all"} {
		ada.Refuses(t, "the user ada is revoked", strings.Fields(command)...)
	}
	// Adding the same key again brings no certificate back.
	c.With(ada.Run(t, "users", "key")).Run(t, "users", "add", "ada", "--key=-")
	awaitSuccess(t, ada, "kubectl", "get", "namespaces")
	c.Refuses(t, "You must be logged in", "kubectl", "--kubeconfig", fixed, "get", "--raw", "/api")
}

func (c *cluster) theRecoveryKeyAloneGetsIn(t *testing.T) {
	c.Run(t, "users", "revoke", "ann")
	c.Refuses(t, "admin is the last admin", "users", "revoke", "admin")
	heir, other := newCLI(t), home.Home(t.TempDir())
	must[seed.Owner](t)(other.Owner())
	recovery := func(from home.Home) []string {
		return []string{"recover", "access", "--key", from.RecoveryFile(),
			"--address", c.nodes["a"].api, "--name", "heir"}
	}
	heir.Refuses(t, "must be a node of this recovery key's cluster", append(recovery(other), "--yes")...)
	heir.Refuses(t, c.nodes["a"].AwaitConsole(t, `authority \w{16}`)[0], recovery(home.Home(c.Home))...)
	heir.Run(t, append(recovery(home.Home(c.Home)), "--yes")...)
	heir.Run(t, "users", "revoke", "admin")
	c.Refuses(t, "the user admin is revoked", "--node", "a", "services")

	// The worker remembers, with no controller to tell it.
	known := c.nodes["w"]
	awaitFile(t, known.stored(layout.Roster), `"role":"admin","revoked":true},{"name":"ann"`)
	c.cutAll(t)
	known.On(t)
	known.AwaitConsole(t, "network is running")
	c.introduce(t, "w")
	c.Refuses(t, "the user admin is revoked", "--node", "w", "services")
}
