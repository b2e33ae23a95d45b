package leases_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/image/debian"
	"github.com/keelson-os/keelson/network/hosts"
	"github.com/keelson-os/keelson/network/uplink"
	"github.com/keelson-os/keelson/services/node/clock"
	"github.com/keelson-os/keelson/services/node/leases"
)

const (
	// treeVariable tells a test that it has a network namespace of its own, and where Debian's servers are.
	treeVariable = "KEELSON_TEST_DHCP_SERVERS"
	nodeName     = "rack-seven"
	patience     = time.Minute
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// atSites runs the scenarios with each server, all at once, and each in namespaces of its own. The servers are
// unpacked and not installed, so that the host gets no daemon.
func atSites(t *testing.T, scenarios map[string]func(*testing.T, *site)) {
	run := func(t *testing.T, program string, scenario func(*testing.T, *site)) { scenario(t, newSite(t, program)) }
	if os.Getenv(treeVariable) == "" {
		cache, err := filepath.Abs("../../../out/cache")
		must(t, err)
		request := debian.Request{Required: []string{"dnsmasq-base", "kea-dhcp4-server", "kea-common"}}
		tree, _, err := debian.Fetch(t.Context(), cache, "dhcp-servers", request, nil)
		must(t, err)
		run = func(t *testing.T, _ string, _ func(*testing.T, *site)) { runApart(t, tree.Dir) }
	}
	var all sync.WaitGroup
	for _, program := range []string{"dnsmasq", "kea"} {
		for name, scenario := range scenarios {
			all.Go(func() { t.Run(program+","+name, func(t *testing.T) { run(t, program, scenario) }) })
		}
	}
	all.Wait()
}

func runApart(t *testing.T, tree string) {
	only := "-test.run=^" + strings.ReplaceAll(t.Name(), "/", "$/^") + "$"
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", only)
	cmd.Env = append(os.Environ(), treeVariable+"="+tree)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		// The servers end with the PID namespace, however the test ends.
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET | syscall.CLONE_NEWPID,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	out, err := cmd.CombinedOutput()
	if err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()) {
		t.Fatalf("%v:\n%s", err, out)
	}
}

// A site is a node, which has the test's own network namespace, and a cable to a second one for the servers.
type site struct {
	program string
	dir     string
	lan     netns.NsHandle
}

func newSite(t *testing.T, program string) *site {
	s := &site{program: program, dir: t.TempDir(), lan: netns.None()}
	s.onLAN(t, func() (err error) {
		if err := syscall.Unshare(syscall.CLONE_NEWNET); err != nil {
			return err
		}
		s.lan, err = netns.GetFromPath("/proc/thread-self/ns/net") // /proc has other PIDs than this process sees
		return err
	})
	cable := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: "lan", PeerNamespace: netlink.NsFd(s.lan)}
	cable.Name, cable.HardwareAddr, cable.PeerTxQLen = "eth0", net.HardwareAddr{2, 0, 0, 0, 0, 7}, -1
	must(t, netlink.LinkAdd(cable))
	must(t, netlink.LinkSetUp(cable))
	s.onLAN(t, func() error { return netlink.LinkSetUp(named("lan")) })
	graphtest.Eventually(t, patience, func() error { // Kea passes over a link that does not run yet
		return s.tryOnLAN(func() error {
			link, err := net.InterfaceByName("lan")
			if err == nil && link.Flags&net.FlagRunning == 0 {
				return fmt.Errorf("the link is %s", link.Flags)
			}
			return err
		})
	})
	return s
}

func named(link string) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: link}}
}

func (s *site) onLAN(t *testing.T, do func() error) {
	t.Helper()
	must(t, s.tryOnLAN(do))
}

func (s *site) tryOnLAN(do func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // for good, so that no other goroutine gets into the namespace
		if s.lan.IsOpen() {
			if err := netns.Set(s.lan); err != nil {
				done <- err
				return
			}
		}
		done <- do()
	}()
	return <-done
}

// occupy has another machine on the LAN take an address.
func (s *site) occupy(t *testing.T, prefix string) (leave func()) {
	t.Helper()
	address, err := netlink.ParseAddr(prefix)
	must(t, err)
	s.onLAN(t, func() error { return netlink.AddrAdd(named("lan"), address) })
	return func() { s.onLAN(t, func() error { return netlink.AddrDel(named("lan"), address) }) }
}

// A server is one DHCP server's settings. It names itself as the router, which shows whose lease the node has.
type server struct {
	address     string
	first, last string
	// authoritative makes it answer about leases that it does not know.
	authoritative bool
	// hasty makes it ask for a renewal after 6 seconds, and for a rebinding after 9.
	hasty bool
}

// serve starts a server. It knows the leases that an earlier one at the same address has granted.
func (s *site) serve(t *testing.T, settings server) (kill func()) {
	t.Helper()
	leave := s.occupy(t, settings.address+"/24")
	args := s.dnsmasq(settings)
	if s.program == "kea" {
		args = s.kea(t, settings)
	}
	tree := os.Getenv(treeVariable)
	libraries := filepath.Join(tree, debian.Libraries)
	args[0] = filepath.Join(tree, args[0])
	args = append([]string{"--library-path", libraries}, args...)
	cmd := exec.CommandContext(t.Context(), filepath.Join(libraries, debian.Loader), args...)
	run := t.TempDir()
	cmd.Env = []string{"KEA_PIDFILE_DIR=" + run, "KEA_LOCKFILE_DIR=" + run, "KEA_DHCP_DATA_DIR=" + s.dir}
	cmd.Stdout = t.Output()
	cmd.Stderr = cmd.Stdout
	s.onLAN(t, cmd.Start)
	kill = sync.OnceFunc(func() {
		_ = cmd.Process.Kill() // it may have ended with the test's context
		_ = cmd.Wait()
		leave()
	})
	t.Cleanup(kill)
	return kill
}

func (s *site) leaseFile(settings server) string {
	return filepath.Join(s.dir, settings.address+".leases")
}

func (s *site) dnsmasq(settings server) []string {
	args := []string{
		"usr/sbin/dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-hosts", "--no-resolv", "--port=0",
		"--interface=lan", "--log-facility=-", "--dhcp-leasefile=" + s.leaseFile(settings),
		fmt.Sprintf("--dhcp-range=%s,%s,1h", settings.first, settings.last),
	}
	if settings.authoritative {
		args = append(args, "--dhcp-authoritative")
	}
	if settings.hasty {
		args = append(args, "--dhcp-option=option:T1,6", "--dhcp-option=option:T2,9")
	}
	return args
}

func (s *site) kea(t *testing.T, settings server) []string {
	timers := ""
	if settings.hasty {
		timers = `"renew-timer": 6, "rebind-timer": 9,`
	}
	subnet := settings.address[:strings.LastIndex(settings.address, ".")] + ".0/24"
	text := fmt.Sprintf(`{"Dhcp4": {
		"interfaces-config": {"interfaces": ["lan"]},
		"lease-database": {"type": "memfile", "name": %q, "lfc-interval": 0},
		"valid-lifetime": 3600, %s "authoritative": %t,
		"subnet4": [{
			"id": 1, "subnet": %q, "pools": [{"pool": "%s - %s"}], "option-data": [{"name": "routers", "data": %q}]
		}]
	}}`, s.leaseFile(settings), timers, settings.authoritative, subnet, settings.first, settings.last, settings.address)
	path := filepath.Join(s.dir, "kea.json")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return []string{"usr/sbin/kea-dhcp4", "-c", path}
}

func (s *site) kept() string { return filepath.Join(s.dir, "leases.json") }

// A node is one boot of the services "network" and "leases".
type node struct {
	// cut stops the services, and leaves the NIC as a boot finds it.
	cut func()
	log lines
}

type lines struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *lines) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *lines) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (s *site) boot(t *testing.T) *node {
	t.Helper()
	given, givenService := graphtest.Given("devices", true)
	plan, planService := graphtest.Given("plan", uplink.Plan{Known: true})
	names, namesService := graphtest.Given("names", hosts.Names{Host: nodeName})
	now, clockService := graphtest.Given("clock", clock.State{})
	out, n := uplink.NewOutputs(), &node{}
	network := uplink.Uplink{
		LinkType:   "veth",
		ResolvConf: filepath.Join(s.dir, "resolv.conf"),
		Memory:     out.Memory,
		Devices:    given,
		Guarded:    given,
		Plan:       plan,
		State:      out.Leases,
	}
	keeper := leases.Keeper{Path: s.kept(), Memory: out.Memory, Mounted: given, Names: names, Clock: now}
	logger := func(string) *slog.Logger { return slog.New(slog.NewTextHandler(&n.log, nil)) }
	g, err := graph.New(
		logger, givenService, planService, namesService, clockService, network.Service(), keeper.Service(),
	)
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { g.Run(ctx) })
	n.cut = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		t.Log(n.log.String())
		addresses, err := netlink.AddrList(named("eth0"), netlink.FAMILY_V4)
		must(t, err)
		for _, a := range addresses {
			must(t, netlink.AddrDel(named("eth0"), &a))
		}
	})
	t.Cleanup(n.cut)
	return n
}

// held returns the node's address and its router, which are "" if it has none.
func held() (address, router string) {
	addresses, _ := netlink.AddrList(named("eth0"), netlink.FAMILY_V4) // a change meanwhile makes callers look again
	for _, a := range addresses {
		address += a.IP.String()
	}
	routes, _ := netlink.RouteList(nil, netlink.FAMILY_V4)
	for _, r := range routes {
		if r.Gw != nil {
			router += r.Gw.String()
		}
	}
	return address, router
}

func awaitLease(t *testing.T, wantAddress string, from server) {
	t.Helper()
	graphtest.Eventually(t, patience, func() error {
		if address, router := held(); address != wantAddress || router != from.address {
			return fmt.Errorf("the node has %q via %q, want %s via %s", address, router, wantAddress, from.address)
		}
		return nil
	})
}

func (n *node) awaitLog(t *testing.T, text string) {
	t.Helper()
	graphtest.Eventually(t, patience, func() error {
		if !strings.Contains(n.log.String(), text) {
			return fmt.Errorf("the log lacks %q", text)
		}
		return nil
	})
}

// awaitFile waits until a file has the text, and returns all of it.
func awaitFile(t *testing.T, path, text string) string {
	t.Helper()
	var data []byte
	graphtest.Eventually(t, patience, func() error {
		data, _ = os.ReadFile(path) // it may not be there yet
		if !strings.Contains(string(data), text) {
			return fmt.Errorf("%s lacks %q: %s", path, text, data)
		}
		return nil
	})
	return string(data)
}

// neverWithoutAddress fails the test if the kernel removes an address before the returned function is called.
func neverWithoutAddress(t *testing.T) (end func()) {
	updates, done := make(chan netlink.AddrUpdate, 256), make(chan struct{})
	must(t, netlink.AddrSubscribe(updates, done))
	return func() {
		defer close(done)
		for len(updates) > 0 {
			if update := <-updates; !update.NewAddr {
				t.Errorf("the node lost %s", &update.LinkAddress)
			}
		}
	}
}
