package membership

import (
	"fmt"
	"maps"
	"slices"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/release"
)

// NoteRelease records what a member has said that it runs. That is kept when the member disconnects.
func (c *Cache) NoteRelease(name string, r release.Release) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.view.releases[name] == r {
		return
	}
	releases := map[string]release.Release{}
	maps.Copy(releases, c.view.releases)
	releases[name] = r
	c.view.releases = releases
}

// forgetReleases is for members that have left. An autoscaler makes up names without end.
func (v *View) forgetReleases(names []string) {
	if len(names) > 0 {
		v.releases = maps.Clone(v.releases)
	}
	for _, name := range names {
		delete(v.releases, name)
	}
}

// RunsFirstRelease reports whether a member ran the first release when this controller last heard from it.
func (v View) RunsFirstRelease(name string) bool {
	return v.releases[name] == release.Release{}.OrFirst()
}

// checkVersion refuses a machine whose release does not fit those of the other members, in the roles that it is to
// have. It goes by the members that this controller has heard from since it started.
func (v View) checkVersion(m *Member, runs release.Release) error {
	if _, err := runs.Minor(); err != nil {
		return Refuse(Invalid, "the version of %s is not usable: %.200v", m.Name, err)
	}
	others := v.Where(func(other *Member) bool {
		_, err := v.releases[other.Name].Minor()
		return other.Name != m.Name && !other.Leaving && err == nil
	})
	controllers := slices.DeleteFunc(slices.Clone(others), func(other *Member) bool { return !other.InEtcd() })
	refuse := func(other *Member, rule error, advice string) error {
		return RefuseAs(Denied, reason.VersionSkew, "%s runs %s, and %s runs %s: %v; %s",
			m.Name, runs.Describe(), other.Name, v.releases[other.Name].Describe(), rule, advice)
	}
	for _, other := range controllers {
		theirs := v.releases[other.Name]
		asWorker, rule := theirs.CheckWorker(runs), theirs.CheckController(runs)
		if !m.Has(config.Controller) {
			rule = asWorker
		}
		if rule != nil {
			return refuse(other, rule, adviseOnSkew(m.Name, runs, theirs, asWorker == nil))
		}
	}
	if !m.Has(config.Controller) {
		return nil
	}
	for _, other := range others { // Their kubelets would use its apiserver.
		if theirs := v.releases[other.Name]; theirs.Behind(runs) {
			if rule := runs.CheckWorker(theirs); rule != nil {
				return refuse(other, rule, fmt.Sprintf(`run "keelson upgrade --node %s" first`, other.Name))
			}
		}
	}
	return nil
}

func adviseOnSkew(name string, runs, cluster release.Release, mayWork bool) string {
	install := fmt.Sprintf("install Keelson %.40s on %s", cluster.Version, name)
	switch {
	case cluster.Behind(runs):
		return `run "keelson upgrade" on the cluster first, or ` + install
	case mayWork:
		return `let it be a worker until "keelson upgrade" has updated it, or ` + install
	default:
		return install
	}
}
