//go:build qemu

package qemutests

import (
	"encoding/binary"
	"net"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// podsTalkInSecret is about the default pod network, which needs a kernel with WireGuard on each side.
func (n *node) podsTalkInSecret(t *testing.T) {
	const ipv4, fragmentBits, fullFrame = 0x0800, 0x3fff, 1514
	frames := n.Frames(t, func() { n.Exchange(t, 1440) })
	full := 0
	for _, f := range frames {
		if len(f) < 42 || binary.BigEndian.Uint16(f[12:]) != ipv4 {
			continue
		}
		if binary.BigEndian.Uint16(f[20:])&fragmentBits != 0 {
			t.Error("a packet was fragmented")
		} else if len(f) == fullFrame && binary.BigEndian.Uint16(f[36:]) == layout.WireGuardPort {
			full++
		}
	}
	if seen := rig.InTheClear(frames); seen || full < 100 {
		t.Errorf("of %d frames, %d were WireGuard's and full; the payload was seen: %v", len(frames), full, seen)
	}
	// The capture does show what is not encrypted, such as a hostPort's traffic.
	if !rig.InTheClear(n.Frames(t, func() { n.AwaitPage(t, n.NodeDialer(t, rig.Worker, 8088)) })) {
		t.Error("the capture missed a page that was sent in the clear")
	}

	// The Service's pod is at the other end of the tunnel.
	targets := map[string]bool{"web:80": true}
	clusterIPs := n.Kubectl(t, "get", "service", "web", "-o", "jsonpath={.spec.clusterIPs[*]}")
	for address := range strings.FieldsSeq(clusterIPs) {
		targets[net.JoinHostPort(address, "80")] = true
	}
	n.AwaitReach(t, "right", targets)
}

// aPolicyIsEnforced shows that the image's kernel has what the rules need. Their meaning is tested in namespaces.
func (n *node) aPolicyIsEnforced(t *testing.T) {
	n.Apply(t, `apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: closed}
spec: {podSelector: {matchLabels: {app: left}}, ingress: [{from: [{podSelector: {}}], ports: [{port: 1}]}]}`)
	n.AwaitReach(t, "right", map[string]bool{"web:80": false})
	n.Kubectl(t, "delete", "networkpolicy", "closed")
}
