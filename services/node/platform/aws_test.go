package platform_test

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/services/node/platform"
	"github.com/keelson-os/keelson/services/node/platform/platformtest"
)

const awsSpotDuty = "watch for a Spot interruption"

func TestAWSIsKnownByItsFirmwareAndNotByChance(t *testing.T) {
	const uuid = "ec2e1916-9099-7caf-fd21-012345abcdef"
	for smbios, want := range map[platform.SMBIOS]bool{
		platformtest.AWS(platformtest.Example(nil)).SMBIOS:               true,
		{Vendor: "Amazon EC2", Product: "c5.metal"}:                      true,
		{BIOSVendor: "Amazon EC2"}:                                       true,
		{Vendor: "Xen", Product: "HVM domU", BIOSVersion: "4.11.amazon"}: true,
		{Vendor: "Xen", BIOSVersion: "4.17", UUID: uuid, Serial: uuid}:   false,
		{Vendor: "Supermicro", UUID: uuid, Serial: "EC2041"}:             false,
		{}: false,
	} {
		if got := (platform.AWS{}).Detect(t.Context(), platform.Machine{SMBIOS: smbios}); got != want {
			t.Errorf("%+v: got %t", smbios, got)
		}
	}
}

func TestAWSDescribesAnInstanceAsItsCloudControllerDoes(t *testing.T) {
	cloud := platformtest.AWS(platformtest.Example(nil))
	cloud.Set("placement/availability-zone", "us-west-2-lax-1a")
	cloud.Set("placement/region", "us-west-2")
	got, err := platform.AWS{}.Describe(t.Context(), cloud.Machine(t))
	nics := got.Network.Interfaces
	if got.Network.Check() != nil || len(nics) != 2 || !nics[0].UsesDHCP() || nics[1].UsesDHCP() ||
		nics[1].Match.Picks(config.Card{Name: "eth0"}) || !nics[1].Match.Picks(config.Card{Name: "eth10"}) {
		t.Errorf("DHCP is not for the primary NIC alone: %+v: %v", nics, got.Network.Check())
	}
	got.Network = config.Network{}
	want := platform.Instance{
		Platform:    config.AWS,
		Name:        "i-0b22a22eec53b9321",
		ProviderID:  "aws:///us-west-2-lax-1a/i-0b22a22eec53b9321",
		Region:      "us-west-2",
		Zone:        "us-west-2-lax-1a",
		Type:        "m6i.large",
		External:    []netip.Addr{netip.MustParseAddr("203.0.113.10")},
		TimeServers: []string{"169.254.169.123"},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v: %v", got, err)
	}
	if n := cloud.Asked("api/token"); n != 1 {
		t.Errorf("it took %d tokens", n)
	}
}

func TestAWSGivesIPv6AsAStaticAddress(t *testing.T) {
	vm := platformtest.Example(nil)
	vm.External = netip.Addr{}
	cloud := platformtest.AWS(vm)
	cloud.Set("network/interfaces/macs/"+vm.MAC.String()+"/ipv6s", "2001:db8:0:1:0:0:0:a\n2001:db8:0:1::b")
	got, err := platform.AWS{}.Describe(t.Context(), cloud.Machine(t))
	want := []config.Interface{{
		Match:      config.Card{MAC: vm.MAC.String()},
		Addressing: config.Addressing{Addresses: []string{"2001:db8:0:1::a/128"}},
	}}
	if err != nil || !reflect.DeepEqual(got.Network.Interfaces[:1], want) || len(got.External) > 0 {
		t.Errorf("got %+v: %v", got, err)
	}
}

func TestAWSRefusesValuesThatMakeNoSense(t *testing.T) {
	for _, key := range []string{"instance-id", "instance-type", "placement/region", "mac", "public-ipv4"} {
		cloud := platformtest.AWS(platformtest.Example(nil))
		cloud.Set(key, "<html>")
		got, err := platform.AWS{}.Describe(t.Context(), cloud.Machine(t))
		if err == nil || !strings.Contains(err.Error(), key) {
			t.Errorf("%s: got %+v: %v", key, got, err)
		}
	}
}

func TestAWSTellsNoUserDataFromNoAnswer(t *testing.T) {
	for _, none := range [][]byte{nil, {}} {
		m := platformtest.AWS(platformtest.Example(none)).Machine(t)
		if _, err := (platform.AWS{}).UserData(t.Context(), m); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%#v gives %v", none, err)
		}
	}
	const binary = "\x1f\x8b\x00 \n"
	cloud := platformtest.AWS(platformtest.Example([]byte(binary)))
	m := cloud.Machine(t)
	if got, err := (platform.AWS{}).UserData(t.Context(), m); string(got) != binary || err != nil {
		t.Errorf("got %q: %v", got, err)
	}
	for status, want := range map[int]string{
		http.StatusForbidden:          "--http-endpoint enabled",
		http.StatusNotFound:           "api/token answers 404",
		http.StatusServiceUnavailable: "api/token answers 503",
	} {
		cloud.Fail(status)
		_, err := platform.AWS{}.UserData(t.Context(), m)
		if err == nil || errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), want) {
			t.Errorf("%d gives %v", status, err)
		}
	}
	if n := cloud.Asked("user-data"); n != 1 {
		t.Errorf("it asked %d times, so it has asked without a token", n)
	}
}

func TestAWSPollsOnlyOnASpotInstance(t *testing.T) {
	cloud := platformtest.AWS(platformtest.Example(nil))
	run := startDutyNamed(t, platform.AWS{}, cloud.StandIn, awsSpotDuty)
	if err := nextFrom(t, run.ended); err != nil || cloud.Asked("meta-data/spot/instance-action") > 0 {
		t.Errorf("it asks for notices: %v", err)
	}
}

func TestAWSNoticeIsTimedByTheServersClock(t *testing.T) {
	for after, want := range map[time.Duration]time.Duration{
		90 * time.Second:  90 * time.Second,
		time.Hour:         2 * time.Minute,
		-10 * time.Second: 0,
	} {
		cloud := platformtest.AWS(platformtest.Example(nil))
		cloud.MakeSpot()
		cloud.Advance(-24 * time.Hour)
		cloud.Interrupt("stop", after)
		run := startDutyNamed(t, platform.AWS{}, cloud.StandIn, awsSpotDuty)
		if got := nextFrom(t, run.notices).Within; got > want || got < max(want-15*time.Second, 0) {
			t.Errorf("a notice of %s gives the node %s", after, got)
		}
	}
}

// Amazon takes an instance that turns itself off as stopped by its user, and does not start it again.
func TestAWSIsLeftToTurnOffAnInstanceThatItWillStartAgain(t *testing.T) {
	for action, want := range map[string]bool{"stop": true, "hibernate": true, "terminate": false} {
		cloud := platformtest.AWS(platformtest.Example(nil))
		cloud.MakeSpot()
		cloud.Interrupt(action, time.Minute)
		run := startDutyNamed(t, platform.AWS{}, cloud.StandIn, awsSpotDuty)
		if got := nextFrom(t, run.notices); got.StayOn != want {
			t.Errorf("%s gives %+v", action, got)
		}
	}
}

func TestAWSInterruptionStopsTheNodeAfterItsTokenHasEnded(t *testing.T) {
	for name, begin := range map[string]func(*platformtest.AWSStandIn){
		"with no notice":         func(*platformtest.AWSStandIn) {},
		"with one that is stale": func(cloud *platformtest.AWSStandIn) { cloud.Interrupt("terminate", -time.Hour) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cloud := platformtest.AWS(platformtest.Example(nil))
			cloud.MakeSpot()
			begin(cloud)
			run := startDutyNamed(t, platform.AWS{}, cloud.StandIn, awsSpotDuty)
			graphtest.Eventually(t, 30*time.Second, func() error {
				if n := cloud.Asked("meta-data/spot/instance-action"); n == 0 {
					return fmt.Errorf("it has asked %d times", n)
				}
				return nil
			})
			cloud.Advance(7 * time.Hour)
			cloud.Interrupt("terminate", 2*time.Minute)
			notice := nextFrom(t, run.notices)
			if err := nextFrom(t, run.ended); notice.Within < time.Minute || err != nil {
				t.Errorf("got %+v: %v", notice, err)
			}
			if n := cloud.Asked("api/token"); n != 2 {
				t.Errorf("it took %d tokens", n)
			}
		})
	}
}
