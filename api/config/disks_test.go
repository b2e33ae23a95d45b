package config_test

import (
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

func TestADiskIsMatchedAsItsLabelIsTyped(t *testing.T) {
	for match, want := range map[config.DiskMatch]bool{
		{}:                               true,
		{Serial: "s4ev0001"}:             true,
		{Serial: "S4EV"}:                 false,
		{WWN: "0x5002538E1"}:             true,
		{WWN: "wwn-0x5002538e1"}:         true,
		{WWN: "50:02:53:8e:1"}:           true,
		{WWN: "5002538e2"}:               false,
		{Model: "samsung*"}:              true,
		{Model: "Samsung"}:               false,
		{Model: "*PM9A3*", Size: "1TB-"}: false,
		{Size: "960GB"}:                  true,
		{Size: "894 GiB"}:                true,
		{Size: "1t"}:                     false,
		{Size: "0.5TB-1TB"}:              true,
		{Size: "-900G"}:                  false,
	} {
		got := match.Matches("S4EV0001", "naa.5002538e1", "Samsung PM9A3 M.2/U.2", 960197124096)
		if err := match.Validate(); err != nil || got != want {
			t.Errorf("%s should give %t: %v", match, want, err)
		}
	}
}

func TestDisksThatCannotBeMeantAreRefused(t *testing.T) {
	for disks, want := range map[string]string{
		"{name: a}":                               "it needs a serial",
		"{name: a/b, match: {size: 1T}}":          "is not a disk's name",
		"{name: a, match: {size: 2T-1T}}":         "is not a size",
		"{name: a, match: {size: 960}}":           "is not a size",
		"{name: a, match: {model: '['}}":          "not a valid pattern",
		"{name: a, match: {size: 1T}, use: swap}": "must be one of",

		"{name: a, match: {size: 1T}}, {name: A, match: {size: 2T}}":                       "there is another disk a",
		"{name: a, match: {size: 1T}, use: etcd}, {name: b, match: {size: 2T}, use: etcd}": "another disk is etcd's",
	} {
		_, err := config.Parse("f", []byte(top+"disks: ["+disks+"]\n"))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: want %q, got: %v", disks, want, err)
		}
	}
}
