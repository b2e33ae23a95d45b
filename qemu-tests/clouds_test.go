//go:build qemu

package qemutests

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/qemu-tests/programs"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/node/platform/platformtest"
)

// A cloudMachine is the first node of a cluster, on the stand-in for a platform.
type cloudMachine struct {
	rig.Rack
	*rig.Server
	// disk is the file that it boots from.
	disk string
	// userData is as "keelson user-data" has printed it.
	userData string
}

// newCloudMachine gives a machine the file that its platform imports, and leaves it off. The settings are lines of the
// Cluster document.
func newCloudMachine(t *testing.T, platform, settings string) cloudMachine {
	t.Helper()
	t.Parallel()
	r := rig.NewRack(t, 1)
	m := cloudMachine{Rack: r, Server: r.Servers[0], disk: filepath.Join(r.Dir(t), "image")}
	r.Run(t, "init")
	r.Run(t, "media", m.disk, "--platform", platform)
	m.userData = r.Run(t, "user-data", "--config", rig.File(t, "cluster.yaml", slowCluster+settings))
	format, device := "raw", "scsi-hd"
	switch platform {
	case "gcp":
		stock(t, "", "tar", "-xzSf", m.disk, "-C", filepath.Dir(m.disk))
		m.disk = filepath.Join(filepath.Dir(m.disk), "disk.raw")
	case "hetzner":
		stock(t, "", "sh", "-c", `gunzip <"$0" | dd of="$0.raw" bs=1M iflag=fullblock conv=sparse status=none`, m.disk)
		m.disk += ".raw"
	case "azure":
		format = "vpc"
	case "aws":
		device = "nvme,serial=vol0123456789abcdef0"
	default:
		format, device = "qcow2", "virtio-blk-pci"
	}
	m.Devices = []string{
		"-device", "virtio-scsi-pci",
		"-drive", "if=none,id=system,format=" + format + ",file=" + m.disk,
		"-device", device + ",drive=system,bootindex=0",
	}
	return m
}

// A cloudNode is what a Node has from its platform.
type cloudNode struct{ name, providerID, region, zone, instanceType, internal, external string }

// becomes adopts the machine at an address that it does not hold, and compares its Node.
func (m cloudMachine) becomes(t *testing.T, want cloudNode) {
	t.Helper()
	m.AwaitConsole(t, "identity is running")
	m.Run(t, "adopt", m.NodeAPI.String())
	m.Introduce(t, want.name, m.Server)
	m.is(t, want)
}

func (m cloudMachine) is(t *testing.T, want cloudNode) {
	t.Helper()
	rig.Equal(t, "the Node's readiness", readinessOf(t, m.CLI, "nodes"), "True")
	var node corev1.Node
	if err := json.Unmarshal([]byte(m.Kubectl(t, "get", "node", want.name, "-o", "json")), &node); err != nil {
		t.Fatal(err)
	}
	addresses := map[corev1.NodeAddressType][]string{}
	for _, a := range node.Status.Addresses {
		addresses[a.Type] = append(addresses[a.Type], a.Address)
	}
	got := cloudNode{
		name:         node.Name,
		providerID:   node.Spec.ProviderID,
		region:       node.Labels[corev1.LabelTopologyRegion],
		zone:         node.Labels[corev1.LabelTopologyZone],
		instanceType: node.Labels[corev1.LabelInstanceTypeStable],
		internal:     strings.Join(addresses[corev1.NodeInternalIP], " "),
		external:     strings.Join(addresses[corev1.NodeExternalIP], " "),
	}
	if got != want {
		t.Errorf("the Node is\n%+v, and should be\n%+v", got, want)
	}
}

// stopsInOrder waits until the machine has turned itself off.
func (m cloudMachine) stopsInOrder(t *testing.T) {
	t.Helper()
	began := time.Now()
	m.AwaitConsole(t, `(?s)keelson: powering off.*keelson: halted`)
	t.Logf("it has halted after %.0f s", time.Since(began).Seconds())
	m.eventually(t, "the machine is still on", func() bool { return m.PID() == 0 })
}

func (m cloudMachine) eventually(t *testing.T, complaint string, holds func() bool) {
	t.Helper()
	graphtest.Eventually(t, m.Patience, func() error {
		if !holds() {
			return errors.New(complaint)
		}
		return nil
	})
}

func TestCloudGCP(t *testing.T) {
	m := newCloudMachine(t, "gcp", "firewall: {metadataNamespaces: ["+rig.MetadataNamespace+"]}\n")
	cloud := platformtest.GCP(m.VM(m.userData))
	network := m.MoveTo(t, cloud.StandIn)
	m.On(t)
	m.becomes(t, cloudNode{
		name:         "node-1",
		providerID:   "gce://example-project/europe-west4-b/node-1",
		region:       "europe-west4",
		zone:         "europe-west4-b",
		instanceType: "e2-standard-2",
		internal:     m.Host.Addr().String(),
		external:     "203.0.113.10",
	})
	m.CheckPodsOnGCP(t, strings.TrimSpace(m.userData))
	t.Run("it takes a load balancer's packets", func(t *testing.T) {
		answers := func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
			defer cancel()
			conn, err := network.DialAddress(ctx, netip.MustParseAddrPort("198.51.100.7:7443"))
			return err == nil && conn.Close() == nil
		}
		rig.Equal(t, "whether it answers at an address that is not forwarded", answers(), false)
		cloud.Forward("198.51.100.7")
		m.eventually(t, "it does not answer at the forwarded address", answers)
	})
	cloud.Preempt()
	m.stopsInOrder(t)
}

func TestCloudAzure(t *testing.T) {
	m := newCloudMachine(t, "azure", "")
	cloud := platformtest.Azure(m.VM(stock(t, m.userData, "gzip")))
	m.MoveTo(t, cloud.StandIn)
	m.On(t)
	m.becomes(t, cloudNode{
		name: "node-1",
		providerID: "azure:///subscriptions/8d10da13-8125-4ba9-a717-bf7490507b3d/resourceGroups/keelson-rg" +
			"/providers/Microsoft.Compute/virtualMachines/node-1",
		region:       "westeurope",
		zone:         "westeurope-2",
		instanceType: "Standard_D2s_v5",
		internal:     m.Host.Addr().String(),
		external:     "203.0.113.10",
	})
	rig.Equal(t, "the number of reports of readiness", cloud.Reports(), 1)
	cloud.Preempt()
	m.stopsInOrder(t)
}

func TestCloudAWS(t *testing.T) {
	m := newCloudMachine(t, "aws", "")
	m.MoveTo(t, programs.AmazonMock(t, m.VM(m.userData), false))
	m.On(t)
	m.becomes(t, cloudNode{
		name:         platformtest.AWSInstanceID,
		providerID:   "aws:///" + platformtest.AWSZone + "/" + platformtest.AWSInstanceID,
		region:       platformtest.AWSRegion,
		zone:         platformtest.AWSZone,
		instanceType: platformtest.AWSType,
		internal:     m.Host.Addr().String(),
		external:     "203.0.113.10",
	})
	m.Refuses(t, "LAN", "config", "apply", rig.File(t, "cluster.yaml",
		slowCluster+"kubernetes: {virtualIP: 192.0.2.200}\n"))
}

func TestCloudHetzner(t *testing.T) {
	m := newCloudMachine(t, "hetzner", `kubernetes:
  podCIDRs: [10.244.0.0/16, "fd00:10:244::/56"]
  serviceCIDRs: [10.96.0.0/16, "fd00:10:96::/112"]
`)
	packed := base64.StdEncoding.EncodeToString([]byte(stock(t, m.userData, "gzip")))
	m.MoveTo(t, platformtest.Hetzner(m.VM(packed)).StandIn)
	m.On(t)
	m.becomes(t, cloudNode{
		name:       "node-1",
		providerID: "hcloud://4711",
		region:     "fsn1",
		zone:       "fsn1-dc14",
		internal:   m.Host.Addr().String() + " 2001:db8:4711::1",
		external:   "203.0.113.10 2001:db8:4711::1",
	})
}

// The metadata service first fails, then has another system's user data, and at the second boot is gone.
func TestCloudOpenStack(t *testing.T) {
	m := newCloudMachine(t, "openstack", "")
	cloud := platformtest.OpenStack(m.VM("#cloud-config\npassword: hunter2\n"))
	cloud.Fail(http.StatusInternalServerError)
	m.MoveTo(t, cloud.StandIn)
	m.On(t)
	m.Says(t, "answers 500")
	cloud.Fail(0)
	m.Says(t, "another system's cloud-config")
	m.AwaitCode(t)
	m.Refuses(t, "not this node's", "adopt", m.NodeAPI.String(), "AAAAA-AAAAA-AAAAA-AAAAA")
	cloud.Set("openstack/latest/user_data", m.userData)
	node := cloudNode{
		name:         "node-1",
		providerID:   "openstack:///" + platformtest.OpenStackID,
		zone:         platformtest.OpenStackZone,
		instanceType: platformtest.OpenStackFlavor,
		internal:     m.Host.Addr().String(),
		external:     "203.0.113.10",
	}
	m.becomes(t, node)
	if strings.Contains(m.ConsoleText(), "hunter2") {
		t.Error("the console shows the user data")
	}

	cloud.Fail(http.StatusServiceUnavailable)
	m.On(t)
	m.AwaitReady(t)
	m.is(t, node)
	clitest.AwaitRow(t, m.CLI, func(s clitest.Status) bool { return s.Warns("answers 503") }, "status")
}

// Ironic writes the image to a server's disk, and puts the config drive in a partition at the disk's end.
func TestCloudIronic(t *testing.T) {
	m := newCloudMachine(t, "openstack", "")
	cloud := platformtest.Ironic(m.VM(m.userData)).StandIn
	disk := m.Disk(t, 32, "")
	stock(t, "", "qemu-img", "convert", "-n", "--target-is-zero", "-O", "raw", m.disk, disk)
	stock(t, "", "/sbin/sgdisk", "--move-second-header", disk)
	partition := stock(t, "", "/sbin/sgdisk", "--new", "0:-64MB:0", "--info", "4", disk)
	start := regexp.MustCompile(`First sector: (\d+)`).FindStringSubmatch(partition)[1]
	stock(t, "", "dd", "if="+m.VolumeOf(t, cloud), "of="+disk, "seek="+start, "conv=notrunc", "status=none")
	cloud.Label, m.Devices = "", rig.Drive(disk, "ide-hd,bus=ide.0,bootindex=0")
	m.MoveTo(t, cloud)
	m.On(t)
	m.becomes(t, cloudNode{
		name:         "node-1",
		providerID:   "openstack:///" + platformtest.OpenStackID,
		zone:         platformtest.OpenStackZone,
		instanceType: platformtest.OpenStackFlavor,
		internal:     m.Host.Addr().String(),
	})
}

// The machine has a static address, and gets nothing from DHCP. At the second boot its disk is larger, and its
// cloud-init drive is gone.
func TestCloudNoCloud(t *testing.T) {
	m := newCloudMachine(t, "nocloud", "")
	system := m.Devices
	vm := m.VM(m.userData)
	vm.Address = netip.MustParsePrefix("192.0.2.77/24")
	cloud := platformtest.NoCloud(vm)
	cloud.DHCP = []dhcpv4.Modifier{dhcpv4.WithMessageType(dhcpv4.MessageTypeNak)}
	m.MoveTo(t, cloud.StandIn).Move(m.Host, 77)
	m.On(t)
	node := cloudNode{name: "node-1", internal: "192.0.2.77"}
	m.becomes(t, node)
	m.KeepSecret(t)
	before := m.roomForPods(t)

	m.Off(t)
	stock(t, "", "qemu-img", "resize", m.disk, "+20G")
	m.Devices = system
	m.On(t)
	m.AwaitReady(t)
	m.is(t, node)
	m.HasSecret(t)
	m.eventually(t, fmt.Sprintf("pods have no more than the %d GiB that they had, and 19 more", before>>30),
		func() bool { return m.roomForPods(t) > before+19<<30 })
}

// roomForPods returns the size of the data partition's filesystem, as the kubelet sees it.
func (m cloudMachine) roomForPods(t *testing.T) int64 {
	t.Helper()
	size := m.Kubectl(t, "get", "nodes", "-o", "jsonpath={.items[0].status.capacity.ephemeral-storage}")
	return rig.Must[int64](t)(strconv.ParseInt(strings.TrimSuffix(size, "Ki"), 10, 64)) << 10
}
