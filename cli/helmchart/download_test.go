package helmchart

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cli/charttest"
)

func versioned(t *testing.T, version string) []byte {
	return withMetadata(version, files{"templates/a.yaml": showing(".Chart.Version")}).Archive(t)
}

// newServer also keeps the test from the logins of whoever runs it, and returns the directory for its own.
func newServer(t *testing.T) (server charttest.Server, home string) {
	home = t.TempDir()
	for _, name := range []string{"HOME", "HELM_CONFIG_HOME", "DOCKER_CONFIG"} {
		t.Setenv(name, home)
	}
	t.Setenv("HELM_REGISTRY_CONFIG", "")
	t.Setenv("HELM_REPOSITORY_CONFIG", "")
	return charttest.NewServer(t), home
}

func remoteFixture(t *testing.T, s charttest.Server, address, version string) *fixture {
	f := newFixture(t, nil)
	f.Chart, f.Version, f.Transport = address, version, s.Client().Transport
	return f
}

func TestAChartComesFromEachKindOfAddress(t *testing.T) {
	s, _ := newServer(t)
	index, registry := "entries:\n  app:\n", ""
	for _, version := range []string{"1.9.0", "1.10.0", "2.0.0+a", "3.0.0-rc.1"} {
		archive := versioned(t, version)
		s.Serve("/repo/files/app-"+version+".tgz", archive)
		index += fmt.Sprintf("  - {version: %s, urls: [files/app-%[1]s.tgz], digest: %s}\n",
			version, digestOf(string(archive)))
		registry = s.Push(t, "charts/app", strings.ReplaceAll(version, "+", "_"), archive)
	}
	s.Serve("/repo/index.yaml", []byte(index))
	s.Serve("/moved/index.yaml", []byte("entries: {app: [{version: 1.9.0, urls: ['"+registry+":1.9.0']}]}"))
	examples := [][3]string{
		{s.URL + "/repo/files/app-1.9.0.tgz", "", "1.9.0"},
		{s.URL + "/moved/app", "", "1.9.0"},
		{registry + ":1.9.0", "", "1.9.0"},
	}
	for _, address := range []string{s.URL + "/repo/app", registry} {
		examples = append(examples, [3]string{address, "", "2.0.0+a"}, [3]string{address, "1.x", "1.10.0"},
			[3]string{address, "v1.9.0", "1.9.0"}, [3]string{address, "3.0.0-rc.1", "3.0.0-rc.1"})
		remoteFixture(t, s, address, "4.0.0").refuses("none of its 4 versions is 4.0.0")
	}
	for _, e := range examples {
		if got := remoteFixture(t, s, e[0], e[1]).apply("{}").data("shown")["x"]; got != e[2] {
			t.Errorf("%q gives %s", e, got)
		}
	}
	f := newFixture(t, nil)
	files{"app.tgz": string(versioned(t, "5.0.0"))}.Write(t, f.Dir)
	if f.Chart = "app.tgz"; f.apply("{}").data("shown")["x"] != "5.0.0" {
		t.Error(f.InForce)
	}
}

func TestOnlyAChangeOfTheVersionUpgradesAChart(t *testing.T) {
	s, _ := newServer(t)
	f := remoteFixture(t, s, s.Push(t, "app", "1.0.0", versioned(t, "1.0.0")), "")
	f.apply("{}")
	s.Push(t, "app", "1.1.0", versioned(t, "1.1.0"))
	if got := f.apply(`{"a": 1}`).data("shown")["x"]; got != "1.0.0" {
		t.Error(got)
	}
	f.Version = "1.1.0"
	if got := f.apply(`{"a": 1}`).data("shown")["x"]; got != "1.1.0" {
		t.Error(got)
	}
	s.Close()
	f.apply(`{"a": 1}`)
}

func TestABadDownloadIsRefusedWithTheReason(t *testing.T) {
	s, _ := newServer(t)
	archive := versioned(t, "1.0.0")
	s.Serve("/index.yaml", []byte("entries: {app: [{version: 1.0.0, urls: [a.tgz], digest: '00'}]}"))
	s.Serve("/site/index.yaml", []byte("<html>"))
	for address, want := range map[string]string{
		s.URL + "/app":                                                "does not have the digest",
		s.URL + "/other":                                              "no such chart",
		s.URL + "/site/app":                                           "not a repository's index",
		s.URL + "/missing.tgz?token=a":                                "missing.tgz: the server answers 404",
		s.Serve("/a.tgz", []byte("<html>")):                           "not an archive",
		s.Serve("/cut.tgz", archive[:len(archive)/2]):                 "unexpected EOF",
		s.Serve("/large.tgz", make([]byte, maxArchiveSize+1)):         "larger than 32 MiB",
		s.Serve("/out.tgz", files{"../../Chart.yaml": ""}.Archive(t)): "parent directory",
	} {
		remoteFixture(t, s, address, "").refuses(want)
	}
	f := remoteFixture(t, s, s.Serve("/good.tgz", archive), "")
	f.Transport = nil
	f.refuses("unknown authority")
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestARedirectToPlainHTTPIsNotFollowed(t *testing.T) {
	s, _ := newServer(t)
	f := remoteFixture(t, s, "https://charts.example/a.tgz", "")
	f.Transport = roundTripFunc(func(*http.Request) (*http.Response, error) { // it opens no connection
		header := http.Header{"Location": {"http://charts.example/a.tgz"}}
		return &http.Response{StatusCode: http.StatusFound, Header: header, Body: http.NoBody}, nil
	})
	f.refuses("plain HTTP")
}

func TestHelmsLoginsAreUsedForTheirOwnServers(t *testing.T) {
	s, home := newServer(t)
	registry := s.Push(t, "app", "1.0.0", versioned(t, "1.0.0"))
	s.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "me" || password != "pw" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		s.Mux.ServeHTTP(w, r)
	})
	remoteFixture(t, s, registry, "1.0.0").refuses("401")
	files{
		"repositories.yaml": "repositories: [{url: '" + s.URL + "/mine', username: me, password: pw}]",
		"registry/config.json": fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`,
			s.Listener.Addr(), base64.StdEncoding.EncodeToString([]byte("me:pw"))),
	}.Write(t, home)
	remoteFixture(t, s, registry, "1.0.0").apply("{}")
	remoteFixture(t, s, s.Serve("/mine/a.tgz", versioned(t, "1.0.0")), "").apply("{}")
	remoteFixture(t, s, s.Serve("/mine-not/a.tgz", versioned(t, "1.0.0")), "").refuses("401")
}
