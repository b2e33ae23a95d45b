package platform_test

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/services/node/platform"
	"github.com/keelson-os/keelson/services/node/platform/platformtest"
)

// withCidata returns a machine that has volumes labelled cidata with those files, and no HTTP client.
func withCidata(volumes ...map[string]string) platform.Machine {
	return platform.Machine{Volume: func(_ context.Context, label string, read func(fs.FS) error) error {
		err := fs.ErrNotExist
		for _, files := range volumes {
			if label == "cidata" && err != nil {
				err = read(platformtest.Volume(files))
			}
		}
		return err
	}}
}

// expectDescribed wants one provider alone to detect the machine. It takes each line of Ignored as a part of one.
func expectDescribed(t *testing.T, m platform.Machine, want platform.Instance) {
	t.Helper()
	misses := func(p platform.Provider) bool { return !p.Detect(t.Context(), m) }
	found := slices.DeleteFunc(platform.Providers(), misses)
	if len(found) != 1 {
		t.Fatalf("%#v detect the machine", found)
	}
	got, err := found[0].Describe(t.Context(), m)
	if err != nil {
		t.Fatal(err)
	}
	if slices.EqualFunc(got.Ignored, want.Ignored, strings.Contains) {
		got.Ignored = want.Ignored
	}
	gotText, _ := json.Marshal(got)
	wantText, _ := json.Marshal(want)
	if string(gotText) != string(wantText) {
		t.Errorf("the machine is\n%s, want\n%s", gotText, wantText)
	}
}

// expectGivenData takes "" for none.
func expectGivenData(t *testing.T, p platform.Provider, m platform.Machine, want string) {
	t.Helper()
	got, err := p.UserData(t.Context(), m)
	if string(got) != want || errors.Is(err, fs.ErrNotExist) != (want == "") {
		t.Errorf("the user data is %q, with the error %v; want %q", got, err, want)
	}
}

func staticExample(card config.Card, mtu int, search ...string) config.Network {
	addressing := config.Addressing{Addresses: []string{"192.0.2.10/24"}, Gateway: "192.0.2.1", MTU: mtu}
	return config.Network{
		Interfaces:  []config.Interface{{Match: card, Addressing: addressing}},
		Nameservers: []string{"192.0.2.1"},
		Search:      search,
	}
}

func TestProxmoxGivesANameANetworkAndUserDataOnEitherDrive(t *testing.T) {
	bare, seeded := platformtest.Example(nil), platformtest.Example([]byte("{}"))
	want := platform.Instance{Platform: config.NoCloud, Name: "node-1"}
	want.Network = staticExample(config.Card{MAC: "52:54:00:4b:00:0a"}, 0, "example.com")
	expectDescribed(t, platformtest.NoCloud(bare).Machine(t), want)
	expectDescribed(t, platformtest.NoCloud(seeded).Machine(t), want)
	expectGivenData(t, platform.NoCloud{}, platformtest.NoCloud(seeded).Machine(t), "{}")

	want.Network = staticExample(config.Card{Name: "eth0"}, 0, "example.com")
	expectDescribed(t, platformtest.ProxmoxConfigDrive(bare).Machine(t), want)
	expectGivenData(t, platform.NoCloud{}, platformtest.ProxmoxConfigDrive(seeded).Machine(t), "{}")
}

func TestProxmoxKeepsTheVMsNameIfTheSeedIsVendorData(t *testing.T) {
	cloud := platformtest.NoCloud(platformtest.Example(nil))
	cloud.Files["vendor-data"].Data = []byte("{}")
	expectGivenData(t, platform.NoCloud{}, cloud.Machine(t), "{}")
	if got, err := (platform.NoCloud{}).Describe(t.Context(), cloud.Machine(t)); got.Name != "node-1" {
		t.Errorf("its name is %q, with the error %v", got.Name, err)
	}
	expectGivenData(t, platform.NoCloud{}, withCidata(map[string]string{"user-data": "a", "vendor-data": "b"}), "a")
}

func TestNoCloudReadsWhatLibvirtsToolsWrite(t *testing.T) {
	const interfaces = "network-interfaces: |\n  iface eth0 inet static\n  address 192.0.2.10/24\n" +
		"  gateway 192.0.2.1\n  dns-nameservers 192.0.2.1\n"
	for name, c := range map[string]struct {
		meta, user, network string
		want                platform.Instance
	}{
		"virt-install":  {user: "#cloud-config\n"},
		"cloud-localds": {meta: "{\n\"instance-id\": \"i\",\n\"local-hostname\": \"a\"\n}", want: called("a")},
		"Notepad":       {meta: "\ufefflocal-hostname: a\r\ninstance-id: 1\r\n", want: called("a")},
		"a number":      {meta: "hostname: 007", want: called("007")},
		"both names":    {meta: "local-hostname: a", user: "#cloud-config\nfqdn: b.lan", want: called("b.lan")},
		"a seed's name": {user: `{"hostname": "a"}`},
		"a password":    {meta: "local-hostname: a", user: "#cloud-config\npassword: *secret", want: called("a")},
		"bad meta-data": {meta: "local-hostname=a", want: called("", "meta-data: line 1")},
		"seedfrom":      {meta: "seedfrom: http://192.0.2.1/", want: called("", "seedfrom")},
		"bad network":   {meta: "hostname: a", network: "version: 7", want: called("a", "all of network-config")},
		"interfaces": {
			meta: interfaces,
			want: platform.Instance{Network: staticExample(config.Card{Name: "eth0"}, 0)},
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.want.Platform = config.NoCloud
			m := withCidata(map[string]string{"meta-data": c.meta, "user-data": c.user, "network-config": c.network})
			expectDescribed(t, m, c.want)
			expectGivenData(t, platform.NoCloud{}, m, c.user)
		})
	}
}

func called(name string, ignored ...string) platform.Instance {
	return platform.Instance{Name: name, Ignored: ignored}
}

func TestKeelsonsOwnSeedCDIsNoPlatform(t *testing.T) {
	m := withCidata(map[string]string{seed.FileName: "{}"})
	for _, p := range platform.Providers() {
		if p.Detect(t.Context(), m) {
			t.Errorf("it is taken for %s", p.Platform())
		}
	}
}

func TestNoCloudLooksAtEveryVolumeInAnyOrder(t *testing.T) {
	volumes := []map[string]string{
		{seed.FileName: "{}"},
		{"meta-data": "instance-id: iid-local01", "user-data": "{}"},
		{"meta-data": "", "user-data": "#cloud-config\nhostname: a", "network-config": "version: 2"},
	}
	for range 2 {
		expectDescribed(t, withCidata(volumes...), platform.Instance{Platform: config.NoCloud, Name: "a"})
		expectGivenData(t, platform.NoCloud{}, withCidata(volumes...), "{}")
		slices.Reverse(volumes)
	}
}

func TestNoCloudRefusesUserDataBeyondItsLimit(t *testing.T) {
	m := withCidata(map[string]string{"user-data": strings.Repeat("x", 2*seed.MaxSize+1)})
	if _, err := (platform.NoCloud{}).UserData(t.Context(), m); err == nil || errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the error is %v", err)
	}
}

func TestAMistakeInNetworkConfigLeavesANodeItsAddress(t *testing.T) {
	for file, want := range map[string]string{
		"version: [":                    "nocloud/vm/1 nocloud/other/1",
		"network: {config: disabled}\n": "nocloud/vm/1 nocloud/other/0",
	} {
		m := withCidata(map[string]string{"meta-data": "hostname: other", "network-config": file})
		says, err := platform.NoCloud{}.Describe(t.Context(), m)
		if err != nil {
			t.Fatal(err)
		}
		siteTest(t, surroundings{drive: "disc"}, func(_ *testing.T, s *site) {
			s.firstBoot()
			s.with(func() { s.drive, s.says = "", says })
			b := s.laterBoot()
			s.with(func() { s.drive = "disc" })
			time.Sleep(time.Minute)
			b.hasProvided(want)
			b.shutDown()
		})
	}
}
