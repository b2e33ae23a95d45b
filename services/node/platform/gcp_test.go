package platform_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/netip"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/services/node/platform"
	"github.com/keelson-os/keelson/services/node/platform/platformtest"
)

// A dutyRun is one run of a duty, and what it has asked of the node.
type dutyRun struct {
	notices  chan platform.Notice
	accepted chan []netip.Prefix
	ended    chan error
	limits   chan time.Duration
}

// startDutyNamed runs it until it ends, or the test does.
func startDutyNamed(t *testing.T, p platform.Provider, s platformtest.StandIn, name string) dutyRun {
	t.Helper()
	run := dutyRun{
		make(chan platform.Notice, 8), make(chan []netip.Prefix, 8), make(chan error, 1), make(chan time.Duration, 8),
	}
	node := platform.Node{
		Stop:  func(n platform.Notice) { run.notices <- n },
		Limit: func(d time.Duration) { run.limits <- d },
		Accept: func(all []netip.Prefix) error {
			run.accepted <- all
			return nil
		},
	}
	m := s.Machine(t)
	for _, duty := range p.Duties() {
		if duty.Name == name {
			go func() { run.ended <- duty.Run(t.Context(), m, node) }()
			return run
		}
	}
	t.Fatalf("there is no duty %q", name)
	return run
}

func nextFrom[T any](t *testing.T, values <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-values:
	case <-time.After(30 * time.Second):
		t.Fatalf("no %v has come", reflect.TypeFor[T]())
	}
	return value
}

// gcpAwaitHanging waits until that many requests have come, of which the last hangs.
func gcpAwaitHanging(t *testing.T, cloud *platformtest.GCPStandIn, want int) {
	t.Helper()
	graphtest.Eventually(t, 30*time.Second, func() error {
		if all, waiting := cloud.Requests(); all != want || waiting != 1 {
			return fmt.Errorf("%d requests have come, and %d wait; want %d and 1", all, waiting, want)
		}
		return nil
	})
}

func TestGCPIsKnownByItsFirmware(t *testing.T) {
	for smbios, want := range map[platform.SMBIOS]bool{
		platformtest.GCP(platformtest.Example(nil)).SMBIOS: true,
		{Product: "Google Compute Engine"}:                 true,
		{Serial: "GoogleCloud-0123"}:                       true,
		{Vendor: "Google", Product: "Fizz"}:                false, // a Chromebox
		{}:                                                 false,
	} {
		if got := (platform.GCP{}).Detect(t.Context(), platform.Machine{SMBIOS: smbios}); got != want {
			t.Errorf("%+v: got %t", smbios, got)
		}
	}
}

func TestGCPDescribesAnInstanceAsItsCloudControllerDoes(t *testing.T) {
	cloud := platformtest.GCP(platformtest.Example(nil))
	cloud.Set("instance/hostname", "custom.example.com")
	got, err := platform.GCP{}.Describe(t.Context(), cloud.Machine(t))
	want := platform.Instance{
		Platform:    config.GCP,
		Name:        "node-1",
		ProviderID:  "gce://example-project/europe-west4-b/node-1",
		Region:      "europe-west4",
		Zone:        "europe-west4-b",
		Type:        "e2-standard-2",
		External:    []netip.Addr{netip.MustParseAddr("203.0.113.10")},
		TimeServers: []string{"169.254.169.254"},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v: %v", got, err)
	}
}

func TestGCPGivesIPv6AsStaticSettings(t *testing.T) {
	vm := platformtest.Example(nil)
	vm.External = netip.Addr{}
	cloud := platformtest.GCP(vm)
	cloud.EditNIC(0, func(nic *platformtest.GCPNIC) {
		nic.IPv6, nic.IPv6s = []string{"2001:db8:0:1:0:1::/96"}, []string{"2001:db8:0:1:0:1:0:0"}
		nic.GatewayIPv6 = "fe80::4001:c0ff:fe00:201"
	})
	cloud.EditNIC(1, func(nic *platformtest.GCPNIC) { nic.MAC = "42:01:0a:00:01:02" })
	cloud.EditNIC(2, func(nic *platformtest.GCPNIC) {
		nic.MAC, nic.IPv6s, nic.GatewayIPv6 = "42:01:0A:00:02:02", []string{"fd20:1::"}, "fe80::1"
	})
	got, err := platform.GCP{}.Describe(t.Context(), cloud.Machine(t))
	first := config.Addressing{Addresses: []string{"2001:db8:0:1:0:1::/128"}, Gateway: "fe80::4001:c0ff:fe00:201"}
	third := config.Addressing{Addresses: []string{"fd20:1::/128"}}
	want := []config.Interface{
		{Match: config.Card{MAC: vm.MAC.String()}, Addressing: first},
		{Match: config.Card{MAC: "42:01:0a:00:02:02"}, Addressing: third},
	}
	if err != nil || !reflect.DeepEqual(got.Network.Interfaces, want) || len(got.External) > 0 {
		t.Errorf("got %+v: %v", got, err)
	}
}

func TestGCPRefusesValuesThatMakeNoSense(t *testing.T) {
	for key, value := range map[string]string{
		"project/project-id":    "<html>",
		"instance/name":         "",
		"instance/zone":         "projects/1/zones/nowhere",
		"instance/machine-type": "e2\nsmall",
	} {
		cloud := platformtest.GCP(platformtest.Example(nil))
		cloud.Set(key, value)
		got, err := platform.GCP{}.Describe(t.Context(), cloud.Machine(t))
		if err == nil || !strings.Contains(err.Error(), key) {
			t.Errorf("%s is %q, and got %+v: %v", key, value, got, err)
		}
	}
}

func TestGCPTellsNoUserDataFromNoAnswer(t *testing.T) {
	for _, none := range [][]byte{nil, {}} {
		m := platformtest.GCP(platformtest.Example(none)).Machine(t)
		if _, err := (platform.GCP{}).UserData(t.Context(), m); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%#v gives %v", none, err)
		}
	}
	cloud := platformtest.GCP(platformtest.Example([]byte(" a seed\n")))
	m := cloud.Machine(t)
	if got, err := (platform.GCP{}).UserData(t.Context(), m); string(got) != " a seed\n" || err != nil {
		t.Errorf("got %q: %v", got, err)
	}
	cloud.Fail(http.StatusServiceUnavailable)
	if _, err := (platform.GCP{}).UserData(t.Context(), m); err == nil || errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a failing server gives %v", err)
	}
}

func TestGCPForwardedAddressesAreFollowedWithoutPolling(t *testing.T) {
	cloud := platformtest.GCP(platformtest.Example(nil))
	cloud.Forward("198.51.100.7")
	run := startDutyNamed(t, platform.GCP{}, cloud.StandIn, "accept forwarded addresses")
	expect := func(want string, requests int) {
		t.Helper()
		if got := fmt.Sprint(nextFrom(t, run.accepted)); got != want {
			t.Fatalf("the node accepts %s, want %s", got, want)
		}
		gcpAwaitHanging(t, cloud, requests)
	}
	expect("[198.51.100.7/32]", 2)
	cloud.EditNIC(1, func(nic *platformtest.GCPNIC) {
		nic.ForwardedIPs = []string{"198.51.100.7", "198.51.100.16/28"}
		nic.ForwardedIPv6s = []string{"2001:db8:8000::/96"}
		nic.TargetInstanceIPs = []string{"198.51.100.9"}
		nic.IPAliases = []string{"10.244.1.0/24"}
	})
	expect("[198.51.100.7/32 198.51.100.9/32 198.51.100.16/28 2001:db8:8000::/96]", 3)
	cloud.EditNIC(1, func(nic *platformtest.GCPNIC) { *nic = platformtest.GCPNIC{} })
	expect("[198.51.100.7/32]", 4)
	cloud.Forward()
	expect("[]", 5)

	cloud.Fail(http.StatusServiceUnavailable)
	if err := nextFrom(t, run.ended); err == nil || len(run.accepted) > 0 {
		t.Errorf("an outage gives %v, and %d changes", err, len(run.accepted))
	}
}

func TestGCPAcceptsNothingOfABadList(t *testing.T) {
	for _, bad := range []string{"0.0.0.0/0", "198.51.100.7/0", "169.254.169.254", "balancer", ""} {
		cloud := platformtest.GCP(platformtest.Example(nil))
		cloud.Forward("198.51.100.7", bad)
		run := startDutyNamed(t, platform.GCP{}, cloud.StandIn, "accept forwarded addresses")
		if err := nextFrom(t, run.ended); err == nil || len(run.accepted) > 0 {
			t.Errorf("%q gives %v, and %d changes", bad, err, len(run.accepted))
		}
	}
}

func TestGCPPreemptionStopsTheNode(t *testing.T) {
	cloud := platformtest.GCP(platformtest.Example(nil))
	cloud.Set("instance/maintenance-event", "TERMINATE_ON_HOST_MAINTENANCE")
	run := startDutyNamed(t, platform.GCP{}, cloud.StandIn, "watch for pre-emption")
	gcpAwaitHanging(t, cloud, 2)
	if len(run.notices) > 0 {
		t.Fatal("the node stops too soon")
	}
	cloud.Preempt()
	late := startDutyNamed(t, platform.GCP{}, cloud.StandIn, "watch for pre-emption")
	for _, run := range []dutyRun{run, late} {
		notice := nextFrom(t, run.notices)
		if err := nextFrom(t, run.ended); notice.Within != 30*time.Second || err != nil {
			t.Errorf("got %+v: %v", notice, err)
		}
	}
}

func TestGCPDoesNotHammerAServerThatHoldsNoRequest(t *testing.T) {
	for _, etag := range []string{"", "same"} {
		var requests atomic.Int32
		hasty := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			requests.Add(1)
			w.Header().Set("ETag", etag)
			fmt.Fprintln(w, "[]")
		})
		m := platformtest.StandIn{Servers: map[string]http.Handler{platformtest.Metadata: hasty}}.Machine(t)
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		err := platform.GCP{}.Duties()[0].Run(ctx, m, platform.Node{Accept: func([]netip.Prefix) error { return nil }})
		cancel()
		if err == nil || requests.Load() > 2 {
			t.Errorf("with the ETag %q there were %d requests: %v", etag, requests.Load(), err)
		}
	}
}

func TestGCPMaintenanceLimitsAShutdownButBeginsNone(t *testing.T) {
	cloud := platformtest.GCP(platformtest.Example(nil))
	cloud.Set("instance/maintenance-event", "TERMINATE_ON_HOST_MAINTENANCE")
	run := startDutyNamed(t, platform.GCP{}, cloud.StandIn, "watch for host maintenance")
	during := nextFrom(t, run.limits)
	cloud.Set("instance/maintenance-event", "MIGRATE_ON_HOST_MAINTENANCE")
	if after := nextFrom(t, run.limits); during != time.Minute || after != 0 || len(run.notices) > 0 {
		t.Errorf("the limit is %s and then %s, with %d notices", during, after, len(run.notices))
	}
}
