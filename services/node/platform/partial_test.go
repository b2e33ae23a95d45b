package platform_test

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson-os/keelson/services/node/platform"
)

func (b *siteBoot) hasExternal(want string) {
	b.site.t.Helper()
	synctest.Wait()
	var got string
	b.site.with(func() { got = fmt.Sprint(b.instances[len(b.instances)-1].External) })
	if got != want {
		b.site.t.Errorf("its external addresses are %s, want %s", got, want)
	}
}

func TestPublicAddressesThatAreLateOrUnreadableHoldNothingUp(t *testing.T) {
	for _, first := range []error{fs.ErrNotExist, errors.New("busy")} {
		siteTest(t, surroundings{product: "cloud"}, func(t *testing.T, s *site) {
			s.says.ExternalErr = first
			b := s.boot()
			if _, err := b.Settle(t.Context()); err != nil {
				t.Fatal(err)
			}
			b.Keep()
			b.hasExternal("[]")
			public := []netip.Addr{netip.MustParseAddr("203.0.113.1")}
			s.with(func() { s.says.External, s.says.ExternalErr = public, nil })
			time.Sleep(15 * time.Second)
			b.hasExternal("[203.0.113.1]")

			s.with(func() { s.says.External, s.says.ExternalErr = nil, errors.New("busy") })
			time.Sleep(15 * time.Minute)
			b.hasExternal("[203.0.113.1]")
			if status := fmt.Sprint(b.status(platform.Name)); !strings.Contains(status, "public addresses") {
				t.Errorf("it does not warn: %s", status)
			}

			s.with(func() { s.says.ExternalErr, s.requests = fs.ErrNotExist, 0 })
			time.Sleep(time.Hour)
			b.hasExternal("[]")
			s.with(func() {
				if s.requests > 7 {
					t.Errorf("it has asked %d times in an hour", s.requests)
				}
			})
		})
	}
}

func TestAnUnreadableNetworkKeepsItsExternalAddress(t *testing.T) {
	siteTest(t, surroundings{product: "cloud"}, func(_ *testing.T, s *site) {
		s.says = withAddress("vm", "2001:db8::1/64")
		s.says.External, s.says.NetworkUnreadable = []netip.Addr{netip.MustParseAddr("2001:db8::1")}, true
		s.firstBoot() // with no earlier settings, those that could be read count
		s.with(func() { s.says = platform.Instance{Name: "vm", NetworkUnreadable: true} })
		b := s.laterBoot()
		b.hasProvided("gcp/vm/1")
		b.hasExternal("[2001:db8::1]")
	})
}
