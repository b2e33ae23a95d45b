package localcluster

import (
	"math"
	"net"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cli/localcluster/lan"
	"github.com/keelson-os/keelson/image/imagetest"
)

func TestNodePortsLeaveAReserveOfOpenFiles(t *testing.T) {
	for _, c := range []struct {
		limit          uint64
		machines, want int
	}{
		{1024, 1, 0},
		{4096, 1, 1},
		{20000, 8, 6},
		{math.MaxUint64, MaxMachines, MaxMachines},
	} {
		if got := nodePortCapacity(c.limit, c.machines); got != c.want {
			t.Errorf("%d files have room for %d of %d machines, want %d", c.limit, got, c.machines, c.want)
		}
	}
}

// listenedAt reports whether something holds an address.
func listenedAt(address netip.AddrPort) bool {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
	if err == nil {
		listener.Close()
	}
	return err != nil
}

func TestAMachineWhoseNodePortsDoNotFitIsStillReachedAndSaysWhy(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "local")
	c, err := Create(t.Context(), dir, "", Settings{}, Plan{Name: "first"})
	imagetest.Must(t, err)
	first := c.Machines[0]
	imagetest.Must(t, first.noteNoNodePorts(1024)) // by an earlier network
	network, err := lan.New(t.Context(), lan.Config{})
	imagetest.Must(t, err)
	s := &controlServer{dir: dir, network: network, fileLimit: 4096, attached: map[string]attachment{}}
	imagetest.Must(t, s.reload(t.Context()))
	imagetest.Must(t, c.Add(t.Context(), Plan{Name: "second"}))
	imagetest.Must(t, s.reload(t.Context()))

	if !listenedAt(netip.AddrPortFrom(first.Loopback, firstNodePort)) || first.WhyNoNodePorts() != "" {
		t.Errorf("the first machine has no NodePorts: %s", first.WhyNoNodePorts())
	}
	second := c.Machines[1]
	if listenedAt(netip.AddrPortFrom(second.Loopback, firstNodePort)) {
		t.Error("the second machine's NodePorts have taken the reserve")
	}
	if !listenedAt(second.NodeAPI) || !strings.Contains(second.WhyNoNodePorts(), `"ulimit -Hn" allows 4096`) {
		t.Errorf("the second machine's node API is not forwarded, or the cause is %q", second.WhyNoNodePorts())
	}
}
