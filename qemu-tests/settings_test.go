//go:build qemu

package qemutests

import (
	"fmt"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/image/builder"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// kernelSettings needs the controller's MAC address, and the bus path of the worker's NIC.
const kernelSettings = `apiVersion: keelson/v1
kind: Cluster
time: {servers: [time.keelson.test]}
logs:
  syslog: "tcp://logs.keelson.test:514"
  otlp: "http://logs.keelson.test:4318/v1/logs"
  authorization: planted-collector
---
apiVersion: keelson/v1
kind: Node
name: controller-1
network:
  interfaces:
    - match: {mac: %q}
      vlans: [{id: 7, addresses: [198.51.100.1/24, 203.0.113.9/32]}]
---
apiVersion: keelson/v1
kind: Node
name: worker-1
sysctls: {vm.swappiness: 7}
modules: [nbd]
network:
  nameservers: [192.0.2.1]
  bonds:
    - name: bond0
      members: [{busPath: %q}]
      addresses: [192.0.2.11/24, 192.0.2.77/24]
      gateway: 192.0.2.1
      vlans: [{id: 7, mtu: 1400, addresses: [198.51.100.2/24], routes: [{to: 203.0.113.0/24, via: 198.51.100.1}]}]
---
apiVersion: keelson/v1
kind: Node
name: claimed
match: {serial: applicant, uuid: 4B65656C-736F-4E00-8000-000000000012}
`

// All other settings are tried in namespaces.
func TestSettingsOfTheKernelTheClockAndTheFirmware(t *testing.T) {
	c := rig.New(t, localcluster.QEMU)
	c.StartPair(t)
	containers := []string{"get", "pods", "left", "right", "other", "-ojsonpath={..containerID} {..state} {..podIP}"}
	before := c.Kubectl(t, containers...)
	syslog, otlp := &rig.Collector{}, &rig.Collector{}
	go syslog.Serve(rig.Listen(t, c.Home, 514))
	rig.Handle(t, rig.Listen(t, c.Home, 4318), otlp)
	isNIC := func(link struct{ Name, BusPath string }) bool { return link.Name == "eth0" }
	nic := clitest.AwaitRow(t, c.CLI, isNIC, "--node", rig.Worker, "inspect", "links")
	c.With(fmt.Sprintf(kernelSettings, c.Machine(t).Host.MAC(), nic.BusPath)).Run(t, "config", "apply", "-")

	t.Run("TheClockFollowsItsServer", func(t *testing.T) {
		c.AwaitService(t, "clock", func(s clitest.Service) bool { return s.Detail == "follows time.keelson.test" })
	})
	t.Run("CollectorsGetTheKernelsLog", func(t *testing.T) {
		syslog.Await(t, " worker-1 kernel - - - [0.000000] Linux version")
		otlp.Await(t, "Linux version")
	})
	t.Run("SysctlsModulesBondsAndVLANs", func(t *testing.T) {
		const script = "cat /proc/sys/vm/swappiness; cd /host/sys/class/net; " +
			"cat vlan7/mtu bond0/bonding/active_slave; ls /host/dev/nbd0"
		rig.Equal(t, "the kernel's state", c.OnNode(t, rig.Worker, script), "7\n1400\neth0\n/host/dev/nbd0")
		c.AwaitPage(t, c.Dialer(t, "192.0.2.77:8088"))
		frames := c.Frames(t, func() { c.OnNode(t, rig.Worker, "ping -c 1 -W 20 203.0.113.9") })
		tagged := func(f []byte) bool {
			return len(f) > 38 && string(f[12:18]) == "\x81\x00\x00\x07\x08\x00" && f[34] == 203
		}
		if !slices.ContainsFunc(frames, tagged) {
			t.Error("the ping was not seen in VLAN 7")
		}
	})
	t.Run("PodsRanThroughout", func(t *testing.T) {
		rig.Equal(t, "the containers", c.Kubectl(t, containers...), before)
		c.AwaitReach(t, "other", map[string]bool{c.PodAddresses(t, "left")[0] + ":8080": true})
	})
	t.Run("SecretsInTheKernelsLogAreHidden", func(t *testing.T) {
		_, token := c.ServeOIDC(t)
		c.OnNode(t, rig.Node, "echo 'spilled: planted-collector "+token+"' >/dev/kmsg")
		c.Await(t, "spilled: ", "--node", rig.Node, "logs", "kernel")
		files := rig.SearchForSecrets(t, c.Run(t, "support", "--file", "-"), []string{"planted", token})
		clitest.Mentions(t, files[rig.Node+"/logs/kernel.log"], "spilled: (hidden) (hidden)")
		clitest.Mentions(t, files[rig.Worker+"/links.json"], "bond0")
	})
	t.Run("AMachineIsKnownByItsSerialAndUUID", func(t *testing.T) {
		seed := c.Run(t, "tokens", "create", "--seed")
		plan := localcluster.Plan{Name: "applicant", Image: rig.Out(builder.DiskFile), Seed: []byte(seed)}
		if err := c.Local(t).Add(t.Context(), plan); err != nil {
			t.Fatal(err)
		}
		c.Run(t, "vm", "start", "applicant")
		c.Await(t, "identity is running: claimed", "vm", "console", "applicant")
	})
}
