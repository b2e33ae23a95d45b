package configrollout

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// packed is a configuration that is ready to be stored.
type packed struct {
	// file has references for its manifests.
	file *config.File
	// used has all the pieces that it refers to, and values the content of those that were made for it.
	used   pieceSizes
	values map[string][]byte
}

// pack cuts into pieces the manifests that are not in pieces yet. While a controller runs the first release, they stay
// in the revision, so that this controller can apply them too.
func (s *Store) pack(c contents) (packed, error) {
	p := packed{file: c.file.Clone(), used: pieceSizes{}, values: map[string][]byte{}}
	sealer := &sealer{key: s.keys[0], values: p.values}
	old, inline := controllerWithoutPlans(s.cache.View()), 0
	for i, a := range p.file.Cluster.Addons {
		m := c.manifests[a.Name]
		if old != "" && !m.sealed() {
			if inline += m.Size; inline > config.MaxSize || hasHooks(m.text) {
				return packed{}, membership.Refuse(membership.Denied, "%s runs a release that can apply neither "+
					`hooks nor more than %d MiB of add-ons; finish "keelson upgrade" first`, old, config.MaxSize>>20)
			}
			p.file.Cluster.Addons[i].Manifest = m.text
			continue
		}
		r, err := sealer.referenceTo(m)
		if err != nil {
			return packed{}, err
		}
		p.used.add(r)
		if p.file.Cluster.Addons[i].Manifest, err = r.encode(); err != nil {
			return packed{}, err
		}
	}
	if size, most := p.used.total(), historyBudget(p.file)/2; size > most {
		return packed{}, membership.Refuse(membership.Invalid,
			"compressed, the add-ons have %d KiB, and may have an eighth of etcd's quota, which is %d KiB; "+
				"raise consensus.quotaMiB first", size>>10, most>>10)
	}
	return p, nil
}

// hasHooks goes by the text, and so errs on the safe side.
func hasHooks(manifest string) bool {
	for annotation := range (config.Handling{Hooks: []string{config.PreInstall}}).Annotations() {
		if strings.Contains(manifest, annotation) {
			return true
		}
	}
	return false
}

func (s *sealer) referenceTo(m manifest) (reference, error) {
	r := m.reference
	if r.sealed() {
		return r, nil
	}
	index, err := json.Marshal(m.documents)
	if err != nil {
		return reference{}, err
	}
	if r.Text, err = s.seal(m.text); err != nil {
		return reference{}, err
	}
	r.Index, err = s.seal(string(index))
	return r, err
}

func quotaOf(f *config.File) int {
	return cmp.Or(f.Cluster.Consensus.QuotaMiB, config.DefaultQuotaMiB) << 20
}

// historyBudget is what the pieces of all kept revisions may take of etcd. One revision may have half of that, so there
// is always room for the one in force and the next.
func historyBudget(f *config.File) int {
	return min(quotaOf(f)/4, 4*config.MaxAddonsSize)
}
