package configrollout

import (
	"crypto/sha256"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/atomicfile"
)

type checksum = [sha256.Size]byte

// A reference stands for a manifest in a revision.
type reference struct {
	// ID names the manifest where its Sum would help somebody to guess a password in it.
	ID   string   `json:"id"`
	Sum  checksum `json:"sum"`
	Size int      `json:"size"`
	// Text holds the manifest, and Index the JSON of its list of [document]. Index is nil until it has been sealed.
	Text  []piece `json:"text"`
	Index []piece `json:"index"`
}

var referenceFormat = atomicfile.Format[reference]{Name: "keelson-manifest-pieces", Version: 1}

// A reference is written as the add-on's manifest, in a form that the first release is safe with. That release keeps
// the text when it seals a revision again or rolls one back, and hides it because of its kind. Its applier fails on
// labels that are no mapping, and then neither applies nor deletes anything. A new file is refused for such labels, so
// no manifest can be taken for a reference.
const (
	referenceStart = `{"apiVersion": "keelson/v1", "kind": "Secret", ` +
		`"metadata": {"name": "pieces", "labels": "this add-on needs a later release"}, "stored": `
	referenceEnd = "}\n"
)

func (r reference) encode() (string, error) {
	data, err := referenceFormat.Encode(r)
	return referenceStart + string(data) + referenceEnd, err
}

// referenceIn returns false for an add-on whose manifest is in the revision itself, as the first release stored it.
func referenceIn(a config.Addon) (r reference, found bool, err error) {
	rest, found := strings.CutPrefix(a.Manifest, referenceStart)
	if !found {
		return reference{}, false, nil
	}
	r, err = referenceFormat.Decode([]byte(strings.TrimSuffix(rest, referenceEnd)))
	return r, true, err
}

func (r reference) sealed() bool { return r.Index != nil }

func (r reference) pieces() []piece { return slices.Concat(r.Text, r.Index) }
