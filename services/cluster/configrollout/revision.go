package configrollout

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/keelson-os/keelson/api/config"
)

// A storedRevision is what is sealed in a "keelson-revision". Its file has address ranges only as prefixes, never as
// "FIRST-LAST". A controller of the first release would pass such a range on to nodes that crash on it.
type storedRevision struct {
	config.File
	// Written has the lists as the operator wrote them, where that differs, by their paths in [config.File.RangeLists].
	Written map[string][]string `json:"written,omitempty"`
	// AsKubectl says that its manifests were written to be read as kubectl reads them. The first release's were not.
	AsKubectl bool `json:"asKubectl,omitempty"`
}

func encodeRevision(f *config.File) ([]byte, error) {
	stored := storedRevision{File: *f.Clone(), Written: map[string][]string{}, AsKubectl: true}
	for path, list := range stored.RangeLists() {
		if expanded := config.ExpandRanges(*list); !slices.Equal(expanded, *list) {
			stored.Written[path], *list = *list, expanded
		}
	}
	var plain bytes.Buffer
	encoder := json.NewEncoder(&plain)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(stored)
	return plain.Bytes(), err
}

// decodeRevision does not validate, since a revision had to meet only the rules of the release that stored it.
func decodeRevision(plain []byte) (*config.File, error) {
	var stored storedRevision
	if err := json.Unmarshal(plain, &stored); err != nil {
		return nil, err
	}
	for path, list := range stored.RangeLists() {
		if written, ok := stored.Written[path]; ok {
			*list = written
		}
	}
	if !stored.AsKubectl {
		for i, addon := range stored.Cluster.Addons {
			stored.Cluster.Addons[i].Manifest = quoteOldBooleans(addon.Manifest)
		}
	}
	stored.SetDefaults() // For the fields that are newer than the revision.
	return &stored.File, nil
}
