package membership_test

import (
	"net/netip"
	"testing"

	"github.com/keelson-os/keelson/services/cluster/membership"
)

func TestARecordsIPv6AddressSurvivesANodeThatDropsIt(t *testing.T) {
	cache := pair()
	a, b := cache("a"), cache("b")
	endpoint := at(1)
	endpoint.IPv6 = netip.MustParseAddr("2001:db8::1")
	a.SetEndpoint(endpoint)
	whole := a.View().Records["a"]
	dropped, forged := *whole, *whole
	dropped.IPv6, dropped.IPv6Signature = netip.Addr{}, nil
	forged.IPv6 = netip.MustParseAddr("2001:db8::66")
	for i, step := range []struct {
		to            *membership.Cache
		offered, want *membership.Record
	}{
		{b, &dropped, &dropped},
		{b, &forged, &dropped},
		{b, whole, whole},
		{b, &dropped, whole},
		{a, &dropped, whole}, // To sign a new one would never end.
	} {
		err := step.to.Apply(membership.Update{Records: []*membership.Record{step.offered}})
		if got := step.to.View().Records["a"]; err != nil || got != step.want {
			t.Errorf("step %d: the record is %+v: %v", i, got, err)
		}
	}
}
