package kubeconfig

import (
	"testing"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/state"
)

func TestTheVirtualIPIsUsedOnlyWhereItCanBeReached(t *testing.T) {
	direct, forwarded := state.Node{}.At("192.0.2.1"), state.Node{}.At("127.0.0.1")
	for name, c := range map[string]struct {
		issuer          state.Node
		virtualIP, want string
		nodeChosen      bool
	}{
		"no virtual IP":        {issuer: direct, want: "192.0.2.1:6443"},
		"a virtual IP":         {issuer: direct, virtualIP: "192.0.2.9", want: "192.0.2.9:6443"},
		"a chosen node":        {issuer: direct, virtualIP: "192.0.2.9", nodeChosen: true, want: "192.0.2.1:6443"},
		"a forwarded port":     {issuer: forwarded, virtualIP: "192.0.2.9", want: "127.0.0.1:6443"},
		"through another node": {virtualIP: "192.0.2.9", nodeChosen: true},
	} {
		reply := &nodev1.IssueKubernetesCredentialResponse{VirtualIp: c.virtualIP}
		issued := credential{reply: reply, issuer: c.issuer}
		if got := issued.server(c.nodeChosen); got != c.want {
			t.Errorf("%s: the server is %q, want %q", name, got, c.want)
		}
	}
}

func TestNoKubeconfigIsWrittenWithoutAnAddress(t *testing.T) {
	if text, err := (credential{}).kubeconfig(true, nil); err == nil {
		t.Errorf("it is:\n%s", text)
	}
}

func TestTheEndpointIsNamedUnlessANodeIsChosen(t *testing.T) {
	issued := credential{
		reply:    &nodev1.IssueKubernetesCredentialResponse{VirtualIp: "192.0.2.9"},
		issuer:   state.Node{}.At("203.0.113.1"),
		endpoint: "lb.example",
		reach:    state.External,
	}
	if whole, chosen := issued.server(false), issued.server(true); whole != "lb.example:6443" ||
		chosen != "203.0.113.1:6443" {
		t.Errorf("the server is %s, and with --node %s", whole, chosen)
	}
	issued.endpoint = ""
	if got := issued.server(false); got != "203.0.113.1:6443" {
		t.Errorf("from outside the LAN of the virtual IP, the server is %s", got)
	}
}
