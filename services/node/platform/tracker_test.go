package platform_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/network/uplink"
	"github.com/keelson-os/keelson/services/node/platform"
	"github.com/keelson-os/keelson/storage/bootinfo"
)

// A site is all that outlasts a machine's boots: its surroundings, and its EFI system partition.
type site struct {
	t   *testing.T
	dir string

	mu sync.Mutex
	surroundings
	requests, scans, writes int
}

type surroundings struct {
	// product is what SMBIOS says, and drive is "disc" or "disk" if the machine has a volume.
	product, drive string
	says           platform.Instance
	down, readOnly bool
	duties         []platform.Duty
}

func newSite(t *testing.T, s surroundings) *site {
	return &site{t: t, dir: t.TempDir(), surroundings: s}
}

func (s *site) with(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *site) now() (now surroundings) {
	s.with(func() { now = s.surroundings })
	return now
}

func (s *site) Read(use func(string) error) error { return use(s.dir) }

func (s *site) Write(_ context.Context, use func(string) error) error {
	if s.now().readOnly {
		return errors.New("the disk is read-only")
	}
	s.with(func() { s.writes++ })
	return use(s.dir)
}

func (s *site) RoundTrip(*http.Request) (*http.Response, error) {
	var port int
	s.with(func() { s.requests++; port = 40000 + s.requests })
	if s.now().down {
		return nil, fmt.Errorf("read tcp 192.0.2.10:%d->192.0.2.1:80: connection reset", port)
	}
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func (s *site) volumes(onlyDiscs bool) platform.VolumeReader {
	return func(_ context.Context, _ string, read func(fs.FS) error) error {
		s.with(func() { s.scans++ })
		if drive := s.now().drive; drive == "" || onlyDiscs && drive != "disc" {
			return fs.ErrNotExist
		}
		return read(fstest.MapFS{})
	}
}

// A siteCloud is known by SMBIOS, and has a metadata service.
type siteCloud struct{ *site }

func (siteCloud) Platform() config.Platform { return config.GCP }

func (siteCloud) Detect(_ context.Context, m platform.Machine) bool {
	return m.SMBIOS.Product == "cloud"
}

func (c siteCloud) Duties() []platform.Duty { return c.now().duties }

func (c siteCloud) Describe(ctx context.Context, m platform.Machine) (platform.Instance, error) {
	_, err := c.UserData(ctx, m)
	return c.now().says, err
}

func (siteCloud) UserData(ctx context.Context, m platform.Machine) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://metadata.test/", nil)
	if err != nil {
		return nil, err
	}
	answer, err := m.HTTP.Do(request)
	if err != nil {
		return nil, err
	}
	return []byte("user data"), answer.Body.Close()
}

// A siteHypervisor has only a volume.
type siteHypervisor struct{ siteCloud }

func (siteHypervisor) Platform() config.Platform { return config.NoCloud }

func (h siteHypervisor) Detect(ctx context.Context, m platform.Machine) bool {
	_, err := h.Describe(ctx, m)
	return err == nil
}

func (h siteHypervisor) Describe(ctx context.Context, m platform.Machine) (platform.Instance, error) {
	return h.now().says, m.Volume(ctx, "cidata", func(fs.FS) error { return nil })
}

// A siteBoot is one run of the two services.
type siteBoot struct {
	*platform.Tracker
	site     *site
	graph    *graph.Graph
	shutDown func()

	// The site's lock guards these.
	instances []platform.Instance
	acts      []string
}

func (s *site) boot() *siteBoot {
	b := &siteBoot{site: s}
	b.Tracker = &platform.Tracker{
		Machine: platform.Machine{
			SMBIOS: platform.SMBIOS{Product: s.now().product},
			HTTP:   &http.Client{Transport: s},
			Volume: s.volumes(false),
		},
		Providers: []platform.Provider{siteHypervisor{siteCloud{s}}, siteCloud{s}},
		Discs:     s.volumes(true),
		Boot:      s,
		Say:       func(string) {},
	}
	out := platform.NewOutputs()
	network, networkService := graphtest.Given("network", uplink.Leases{})
	act := func(text string) { s.with(func() { b.acts = append(b.acts, text) }) }
	duties := platform.Duties{Tracker: b.Tracker, Platform: out.Platform, Network: network, Node: platform.Node{
		Stop:   func(n platform.Notice) { act(n.Why) },
		Accept: func(ranges []netip.Prefix) error { act(fmt.Sprint(ranges)); return nil },
	}}
	user := graph.Service{Name: "user", Needs: graph.Keys(out.Instance), Run: func(ctx context.Context) error {
		s.with(func() { b.instances = append(b.instances, out.Instance.Get(ctx)) })
		return nil
	}}
	var err error
	b.graph, err = graph.New(func(string) *slog.Logger { return slog.New(slog.DiscardHandler) },
		networkService, b.Service(network, out), duties.Service(), user)
	if err != nil {
		s.t.Fatal(err)
	}
	ctx, stop := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	running.Go(func() { b.graph.Run(ctx) })
	b.shutDown = func() { stop(); running.Wait() }
	s.t.Cleanup(b.shutDown)
	synctest.Wait()
	return b
}

// nameOwner writes the boot info, as every release does once it has an identity.
func (s *site) nameOwner() {
	info := bootinfo.Info{Owner: seed.Owner{Admin: []byte("key")}}
	if err := bootinfo.Format.Save(filepath.Join(s.dir, bootinfo.File), info); err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) put(name, content string) {
	if err := os.WriteFile(filepath.Join(s.dir, name), []byte(content), 0o600); err != nil {
		s.t.Fatal(err)
	}
}

// firstBoot gives the machine an identity, and turns it off.
func (s *site) firstBoot() {
	b := s.boot()
	if _, err := b.Settle(s.t.Context()); err != nil {
		s.t.Fatal(err)
	}
	b.Keep()
	s.nameOwner()
	b.shutDown()
}

// laterBoot is that of a node that loads its identity.
func (s *site) laterBoot() *siteBoot {
	b := s.boot()
	b.Keep()
	synctest.Wait()
	return b
}

func (b *siteBoot) status(name string) graph.Status {
	all, _ := b.graph.Statuses()
	status, _ := graph.Find(all, name)
	return status
}

// hasProvided checks each instance that the boot has provided, as "platform/name/number of links".
func (b *siteBoot) hasProvided(want string) {
	b.site.t.Helper()
	synctest.Wait()
	var got []string
	b.site.with(func() {
		for _, i := range b.instances {
			got = append(got, fmt.Sprintf("%s/%s/%d", i.Platform, i.Name, len(i.Network.Interfaces)))
		}
	})
	if strings.Join(got, " ") != want {
		b.site.t.Errorf("it has provided %q, want %q", got, want)
	}
}

func withAddress(name, address string) platform.Instance {
	nic := config.Interface{Match: config.Card{Name: "eth0"}}
	nic.Addresses = []string{address}
	return platform.Instance{Name: name, Network: config.Network{Interfaces: []config.Interface{nic}}}
}

func siteTest(t *testing.T, around surroundings, test func(*testing.T, *site)) {
	around.says = withAddress("vm", "192.0.2.10/24")
	synctest.Test(t, func(t *testing.T) { test(t, newSite(t, around)) })
}

func TestBareMetalAsksNothingAndStaysBareMetal(t *testing.T) {
	siteTest(t, surroundings{}, func(t *testing.T, s *site) {
		b := s.boot()
		if _, err := b.UserData(t.Context()); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("the user data: %v", err)
		}
		b.shutDown()
		s.firstBoot()
		s.with(func() { s.product, s.drive, s.scans = "cloud", "disc", 0 })
		b = s.laterBoot()
		time.Sleep(time.Hour)
		b.hasProvided("//0")
		b.shutDown()
		if s.requests != 0 || s.scans != 0 || s.writes != 1 {
			t.Errorf("%d requests, %d scans, %d writes", s.requests, s.scans, s.writes)
		}
	})
}

func TestTheFirmwareCountsBeforeAVolume(t *testing.T) {
	siteTest(t, surroundings{product: "cloud", drive: "disc"}, func(_ *testing.T, s *site) {
		s.boot().hasProvided("gcp/vm/1")
	})
}

func TestADriveThatIsLateCountsUntilTheMachineHasItsSeed(t *testing.T) {
	siteTest(t, surroundings{}, func(t *testing.T, s *site) {
		b := s.boot()
		s.with(func() { s.drive = "disk" })
		if instance, _ := b.Settle(t.Context()); instance.Name != "vm" {
			t.Errorf("it settles on %+v", instance)
		}
		b.hasProvided("//0 nocloud/vm/1")
	})
	siteTest(t, surroundings{}, func(t *testing.T, s *site) {
		b := s.boot()
		_, _ = b.Settle(t.Context())
		s.with(func() { s.drive = "disc" })
		b.Keep()
		time.Sleep(time.Hour)
		b.hasProvided("//0")
	})
}

func TestANewMachineWaitsForMetadataAndSaysSoInOneLine(t *testing.T) {
	siteTest(t, surroundings{product: "cloud", down: true}, func(t *testing.T, s *site) {
		b := s.boot()
		first := b.status(platform.Name)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		if instance, err := b.Settle(ctx); err == nil {
			t.Fatalf("it settles on %+v", instance)
		}
		b.hasProvided("")
		now := b.status(platform.Name)
		if now.Reason != reason.MetadataUnavailable || now.Detail != first.Detail || now.Restarts != 0 {
			t.Errorf("first %+v, and then %+v", first, now)
		}
		if _, err := b.UserData(t.Context()); reason.Of(err) != reason.MetadataUnavailable {
			t.Errorf("the user data: %v", err)
		}
		s.with(func() { s.down = false })
		time.Sleep(5 * time.Second)
		b.hasProvided("gcp/vm/1")
		if now := b.status(platform.Name); now.State != graph.Running || now.Detail != "" {
			t.Errorf("at last %+v", now)
		}
	})
}

func TestAMachineGetsNoIdentityUntilItsPlatformIsOnTheDisk(t *testing.T) {
	siteTest(t, surroundings{drive: "disc", readOnly: true}, func(t *testing.T, s *site) {
		b := s.boot()
		time.AfterFunc(time.Minute, func() { s.with(func() { s.readOnly = false }) })
		_, _ = b.Settle(t.Context())
		if _, err := os.Stat(filepath.Join(s.dir, platform.RecordFile)); err != nil {
			t.Error(err)
		}
	})
}

func TestANodeStartsWithoutMetadataAndOnlyWarns(t *testing.T) {
	siteTest(t, surroundings{product: "cloud"}, func(t *testing.T, s *site) {
		s.firstBoot()
		s.with(func() { s.down = true })
		b := s.boot() // its state partition stays locked
		b.hasProvided("gcp/vm/1")
		if _, err := b.UserData(t.Context()); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("it wants the user data: %v", err)
		}
		if now := b.status(platform.Name); now.State != graph.Running || now.Detail != "" {
			t.Errorf("at first %+v", now)
		}
		time.Sleep(5 * time.Minute)
		if now := b.status(platform.Name); now.State != graph.Running || now.Detail == "" {
			t.Errorf("later %+v", now)
		}
		s.with(func() { s.down = false })
		time.Sleep(2 * time.Minute)
		b.hasProvided("gcp/vm/1")
		if now := b.status(platform.Name); now.Detail != "" {
			t.Errorf("at last %+v", now)
		}
	})
}

func TestAChangedExternalAddressIsFollowedAndRemembered(t *testing.T) {
	siteTest(t, surroundings{product: "cloud"}, func(t *testing.T, s *site) {
		s.firstBoot()
		b := s.laterBoot()
		moved := []netip.Addr{netip.MustParseAddr("203.0.113.7")}
		s.with(func() { s.says.External, s.requests, s.writes = moved, 0, 0 })
		time.Sleep(time.Hour + time.Second)
		b.hasProvided("gcp/vm/1 gcp/vm/1")
		b.shutDown()
		if s.requests != 6 || s.writes != 1 {
			t.Errorf("in an hour: %d requests, %d writes", s.requests, s.writes)
		}
		s.down = true
		b = s.laterBoot()
		b.shutDown()
		if got := b.instances[0].External; !reflect.DeepEqual(got, moved) {
			t.Errorf("the next boot has %v", got)
		}
	})
}

func TestOnlyADiscChangesWhatAVolumeHasSaid(t *testing.T) {
	for drive, want := range map[string]string{
		"":     "nocloud/vm/1",
		"disk": "nocloud/vm/1", // which may be a pod's
		"disc": "nocloud/vm/1 nocloud/other/1",
	} {
		siteTest(t, surroundings{drive: "disc"}, func(t *testing.T, s *site) {
			s.firstBoot()
			s.with(func() { s.drive, s.says = "", withAddress("other", "192.0.2.66/24") })
			b := s.laterBoot()
			s.with(func() { s.drive = drive })
			time.Sleep(2 * time.Minute)
			s.with(func() { s.scans = 0 })
			time.Sleep(time.Hour)
			b.hasProvided(want)
			now := b.status(platform.Name)
			b.shutDown()
			if now.State != graph.Running || now.Detail != "" || s.scans != 0 {
				t.Errorf("with %q it is %+v, after %d idle scans", drive, now, s.scans)
			}
		})
	}
}

func TestANodeOfTheFirstReleaseKeepsItsNetwork(t *testing.T) {
	for product, want := range map[string][2]string{"": {"//0", "//0"}, "cloud": {"gcp//0", "gcp/vm/0"}} {
		siteTest(t, surroundings{product: product, drive: "disc", down: true}, func(_ *testing.T, s *site) {
			s.nameOwner()
			b := s.laterBoot()
			b.hasProvided(want[0])
			s.with(func() { s.down = false })
			time.Sleep(time.Minute)
			b.shutDown()
			s.laterBoot().hasProvided(want[1])
		})
	}
}

func TestAMachineWithNoIdentityIsNewWhateverItsDiskHasSeen(t *testing.T) {
	for name, before := range map[string]func(*site){
		"started with no seed": func(s *site) { s.boot().shutDown() },
		"installed":            func(s *site) { s.nameOwner(); s.put(seed.FileName, "{}") },
		"reset":                func(s *site) { s.firstBoot(); s.put(bootinfo.File, "") },
	} {
		t.Run(name, func(t *testing.T) {
			siteTest(t, surroundings{}, func(_ *testing.T, s *site) {
				before(s)
				s.drive = "disk"
				s.firstBoot()
				s.laterBoot().hasProvided("nocloud/vm/1")
			})
		})
	}
}

func TestADamagedRecordIsReplacedAndANewerOneIsNot(t *testing.T) {
	for content, writes := range map[string]int{"{": 1, `{"format": "keelson-platform", "version": 2}`: 0} {
		siteTest(t, surroundings{drive: "disc"}, func(t *testing.T, s *site) {
			s.nameOwner()
			s.put(platform.RecordFile, content)
			b := s.laterBoot()
			b.shutDown()
			if last := b.instances[len(b.instances)-1]; len(last.Network.Interfaces) != 1 || s.writes != writes {
				t.Errorf("after %s it has %+v, and wrote %d times", content, last, s.writes)
			}
		})
	}
}

func TestWhatWouldBreakTheNodeIsLeftOutAndNamed(t *testing.T) {
	siteTest(t, surroundings{product: "cloud"}, func(t *testing.T, s *site) {
		s.firstBoot()
		s.says = withAddress("vm", "no address")
		s.says.Zone, s.says.Type = "zone-a", "2 cores"
		s.says.External = []netip.Addr{{}, netip.MustParseAddr("127.0.0.1")}
		s.says.Ignored = strings.Fields(strings.Repeat("setting ", 100))
		b := s.laterBoot()
		b.shutDown()
		got := b.instances[len(b.instances)-1]
		if got.Network.Interfaces[0].Addresses[0] != "192.0.2.10/24" || got.Zone != "zone-a" || got.Type != "" ||
			len(got.External) != 0 || len(got.Ignored) != 20 {
			t.Fatalf("it provides %+v", got)
		}
		if !strings.Contains(got.Ignored[0], "no address") || !strings.Contains(got.Ignored[1], "2 cores") {
			t.Errorf("it says %q", got.Ignored)
		}
	})
}

func TestAPlatformsNameIsMadeValid(t *testing.T) {
	for name, want := range map[string]string{
		"node-1":                   "node-1",
		"Web_Server 2":             "web-server-2",
		"ip-10-0-0-5.ec2.internal": "ip-10-0-0-5",
		"vm.example.org.":          "vm",
		"web.2":                    "web-2",
		"192.0.2.7":                "192-0-2-7",
		"localhost.localdomain":    "",
		"узел":                     "",
		"":                         "",
	} {
		if got := (platform.Instance{Platform: config.NoCloud, Name: name}).NodeName(); got != want {
			t.Errorf("%q gives %q, want %q", name, got, want)
		}
	}
	for name, want := range map[string]string{"k8s.a": "k8s-a", "pool.example.com-2": "pool-example-com-2"} {
		if got := (platform.Instance{Platform: config.OpenStack, Name: name}).NodeName(); got != want {
			t.Errorf("the server %q gives %q, want %q", name, got, want)
		}
	}
	long := strings.Repeat("a", 70)
	first, second := platform.Instance{Name: long + "1"}.NodeName(), platform.Instance{Name: long + "2"}.NodeName()
	if err := config.CheckName(first); err != nil || first == second {
		t.Errorf("long names give %q and %q: %v", first, second, err)
	}
}

func TestADutyIsRunUntilItIsDoneAndItsFailureIsOnlyAWarning(t *testing.T) {
	began := map[string]int{}
	var mu sync.Mutex
	failing := func(name string, then func(context.Context) error) platform.Duty {
		run := func(ctx context.Context, _ platform.Machine, _ platform.Node) error {
			mu.Lock()
			began[name]++
			times := began[name]
			mu.Unlock()
			if times <= 3 {
				return errors.New("refused")
			}
			return then(ctx)
		}
		return platform.Duty{Name: name, Run: run}
	}
	duties := []platform.Duty{
		failing("report", func(context.Context) error { return nil }),
		failing("watch", func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }),
	}
	siteTest(t, surroundings{product: "cloud", down: true, duties: duties}, func(t *testing.T, s *site) {
		b := s.boot()
		now := b.status(platform.DutiesName)
		if now.State != graph.Running || now.Detail != "cannot report: refused; cannot watch: refused" {
			t.Errorf("at first %+v", now)
		}
		time.Sleep(time.Hour)
		now = b.status(platform.DutiesName)
		b.shutDown()
		if now.Detail != "" || began["report"] != 4 || began["watch"] != 4 {
			t.Errorf("at last %+v, after %v", now, began)
		}
	})
}

func TestAddressesAreAcceptedOnlyWithAnIdentityAndANoticeIsHeededOnce(t *testing.T) {
	duty := platform.Duty{Run: func(_ context.Context, _ platform.Machine, node platform.Node) error {
		err := node.Accept([]netip.Prefix{netip.MustParsePrefix("203.0.113.1/32")})
		node.Stop(platform.Notice{Why: "first"})
		node.Stop(platform.Notice{Why: "second"})
		return err
	}}
	siteTest(t, surroundings{product: "cloud", duties: []platform.Duty{duty}}, func(t *testing.T, s *site) {
		b := s.boot()
		time.Sleep(time.Hour)
		s.with(func() { b.acts = append(b.acts, "identity") })
		b.Keep()
		synctest.Wait()
		b.shutDown()
		if got := strings.Join(b.acts, " "); got != "identity [203.0.113.1/32] first" {
			t.Errorf("it did: %s", got)
		}
	})
}
