package identity

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/node/platform"
	"github.com/keelson-os/keelson/storage/volume"
)

func gzipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text)) // to memory
	w.Close()
	return out.String()
}

func inBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func searchUserData(t *testing.T, data string) Search {
	files := fstest.MapFS{"user-data": {Data: []byte(data)}}
	return Source(func(context.Context) ([]byte, error) { return readCloudData(files) }).search(t.Context())
}

func TestASeedIsReadInEachEncoding(t *testing.T) {
	plain := string(*joiningSeed(t, "a"))
	packed := inBase64(gzipped(plain))
	utf16 := func(text string) string {
		encoded, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		return encoded
	}
	for name, data := range map[string]string{
		"plain":                   "\n" + plain + "\r\n",
		"gzip":                    gzipped(plain),
		"gzip and a line break":   gzipped(plain) + "\n",
		"base64":                  inBase64(plain),
		"both":                    packed + "\n",
		"in lines":                packed[:76] + "\r\n" + packed[76:] + "\r\n",
		"for URLs":                base64.RawURLEncoding.EncodeToString([]byte(gzipped(plain))),
		"both, twice":             inBase64(gzipped(packed)),
		"with a byte-order mark":  "\ufeff" + packed,
		"saved by PowerShell":     utf16(packed + "\r\n"),
		"and then sent in base64": inBase64(utf16(plain)),
	} {
		if search := searchUserData(t, data); search.Err != nil || search.Seed.Name != "a" {
			t.Errorf("%s: %v", name, search.Err)
		}
	}
}

func TestUserDataThatIsNoSeedIsNamedAndNeverQuoted(t *testing.T) {
	plain := string(*joiningSeed(t, "a"))
	deep := plain
	for range maxLayers + 1 {
		deep = inBase64(deep)
	}
	for _, c := range []struct {
		data, says string
		code       reason.Code
	}{
		{" \n", "no seed was found", reason.NoSeed},
		{gzipped("#cloud-config\npassword: hunter2"), "cloud-config", reason.NoSeed},
		{"#!/bin/sh\necho hunter2", "other than a seed", reason.NoSeed},
		{"hunter2", "other than a seed", reason.NoSeed},
		{`{"ignition": "hunter2"}`, "version", reason.SeedUnusable},
		{gzipped(plain)[:100], "cut short", reason.SeedUnusable},
		{gzipped("{" + strings.Repeat(" ", 4*seed.MaxSize)), "more than 4194304 bytes", reason.SeedUnusable},
		{deep, "more than 5 times", reason.SeedUnusable},
	} {
		err := searchUserData(t, c.data).Err
		if reason.Of(err) != c.code || !strings.Contains(err.Error(), c.says) ||
			strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.30q gives %v, with the code %q", c.data, err, reason.Of(err))
		}
	}
}

func TestAnotherSystemsVolumeDoesNotHideTheUserData(t *testing.T) {
	foreign := func(context.Context) ([]byte, error) { return unpack("the volume", []byte("#cloud-config")) }
	last := func(context.Context) ([]byte, error) { return []byte("seed"), nil }
	if data, err := firstOf(foreign, last)(t.Context()); string(data) != "seed" {
		t.Errorf("it gives %q, %v", data, err)
	}
}

// A lateCloud gives its user data from one time on, and the machine's name from another.
type lateCloud struct {
	userData         []byte
	dataAt, nameAt   time.Time
	partition, named string
}

func (lateCloud) Platform() config.Platform                               { return config.OpenStack }
func (lateCloud) Detect(context.Context, platform.Machine) bool           { return true }
func (lateCloud) Duties() []platform.Duty                                 { return nil }
func (c lateCloud) Read(use func(string) error) error                     { return use(c.partition) }
func (c lateCloud) Write(_ context.Context, use func(string) error) error { return use(c.partition) }

func (c lateCloud) Describe(context.Context, platform.Machine) (platform.Instance, error) {
	if time.Now().Before(c.nameAt) {
		return platform.Instance{}, errors.New("busy")
	}
	return platform.Instance{Name: c.named}, nil
}

func (c lateCloud) UserData(context.Context, platform.Machine) ([]byte, error) {
	if time.Now().Before(c.dataAt) {
		return nil, errors.New("busy")
	}
	return c.userData, nil
}

// A newMachine makes its identity on a lateCloud.
type newMachine struct {
	adoption Adoption
	console  atomic.Pointer[string]
	identity atomic.Pointer[Identity]
	// unnamed says that it has asked to join as a machine that a Node document may name.
	unnamed atomic.Bool
}

func startOn(t *testing.T, cloud lateCloud) *newMachine {
	if err := os.RemoveAll(layout.State); err != nil { // in the test's own root
		t.Fatal(err)
	}
	cloud.partition = layout.State + "/esp"
	m := &newMachine{}
	m.console.Store(new(""))
	state, mounting := graphtest.Given("state", volume.Mounted{})
	tracker := &platform.Tracker{
		Machine:   platform.Machine{HTTP: &http.Client{}},
		Providers: []platform.Provider{cloud},
		Boot:      cloud,
		Say:       func(string) {},
	}
	p := Provider{
		Source:      fromPlatform(tracker),
		Adoption:    &m.adoption,
		Platform:    tracker,
		Announce:    func(text string) { m.console.Store(new(*m.console.Load() + text + "\n")) },
		OnBootstrap: func(string, *config.File) error { return nil },
		State:       state,
		Seed:        graph.NewValue[Search]("seed"),
	}
	p.Join = func(_ context.Context, s seed.Seed, applicant Identity, h config.Hardware) (*Identity, error) {
		m.unnamed.Store(s.Name == "")
		if h.Platform != config.OpenStack {
			t.Errorf("it joins with %+v", h)
		}
		return &applicant, nil
	}
	create := func(ctx context.Context) error {
		id, err := p.create(ctx)
		m.identity.Store(id)
		return err
	}
	graphtest.Run(t, mounting, tracker.Service(state, platform.NewOutputs()), p.Source.Service(state, p.Seed),
		graph.Service{Name: Name, Needs: graph.Keys(state, p.Seed), Run: create})
	return m
}

func TestANodeTakesItsPlatformsNameHoweverLateThatComes(t *testing.T) {
	if !inEmptyRoot(t) {
		return
	}
	for _, c := range []struct{ action, seeded, named, want string }{
		{seed.Found, "", "Web_1", "web-1"},
		{seed.Join, "", "web-2", "web-2"},
		{seed.Found, "given", "web-3", "given"},
		{seed.Join, "given", "web-4", "given"},
		{seed.Join, "", "", "keelson-"},
	} {
		var s seed.Seed
		if err := json.Unmarshal(*joiningSeed(t, c.seeded), &s); err != nil {
			t.Fatal(err)
		}
		s.Action = c.action
		encoded, _ := json.Marshal(s)
		synctest.Test(t, func(t *testing.T) {
			m := startOn(t, lateCloud{
				userData: []byte(gzipped(string(encoded))),
				dataAt:   time.Now().Add(time.Minute),
				nameAt:   time.Now().Add(time.Hour),
				named:    c.named,
			})
			time.Sleep(time.Hour - time.Second)
			if _, err := os.Stat(layout.Identity); !errors.Is(err, fs.ErrNotExist) || *m.console.Load() != "" {
				t.Fatalf("%v: it has not waited quietly: %v, %q", c, err, *m.console.Load())
			}
			time.Sleep(time.Minute)
			if id := m.identity.Load(); id == nil || !strings.HasPrefix(id.Name, c.want) {
				t.Errorf("%v: it has the identity %+v", c, id)
			}
			if said := *m.console.Load(); strings.Contains(said, "its name is") != (c.want == "web-1") {
				t.Errorf("%v: it says %q", c, said)
			}
			if m.unnamed.Load() != (c.action == seed.Join && c.seeded == "") {
				t.Errorf("%v: a Node document may name it: %t", c, m.unnamed.Load())
			}
		})
	}
}

func TestAMachineWhoseUserDataStaysAwayCanBeAdoptedUntilThatComes(t *testing.T) {
	if !inEmptyRoot(t) {
		return
	}
	synctest.Test(t, func(t *testing.T) {
		m := startOn(t, lateCloud{userData: *joiningSeed(t, "a"), dataAt: time.Now().Add(time.Hour)})
		time.Sleep(10 * time.Minute)
		if code, _ := m.adoption.State(); code == "" || m.adoption.Found() != nil {
			t.Error("it has no code, or a seed")
		}
		time.Sleep(time.Hour)
		if code, _ := m.adoption.State(); code != "" || m.adoption.Found() == nil || m.identity.Load() == nil {
			t.Error("it has not taken the seed")
		}
	})
}
