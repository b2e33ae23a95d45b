package drives

import (
	"maps"
	"os"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/keelson-os/keelson/api/config"
)

func TestOnlyWritablePhysicalDisksAreListed(t *testing.T) {
	const gib = "2097152" // in sectors
	files := fstest.MapFS{}
	for name, attributes := range map[string]map[string]string{
		"sda":          {"device/model": "Spinner  ", "device/vpd_pg80": "\x00\x80\x00\x02S1", "device/wwid": "naa.1"},
		"vda":          {"device/features": "", "serial": "V1"},
		"loop0":        {},
		"sr0":          {"device/model": "DVD"},
		"sdb":          {"device/model": "Locked", "ro": "1"},
		"nvme0c0n1":    {"device/model": "One path of several", "hidden": "1"},
		"mmcblk0boot0": {"device/name": "eMMC", "size": "8192"},
	} {
		all := map[string]string{"size": gib, "ro": "0"}
		maps.Copy(all, attributes)
		for file, content := range all {
			files[name+"/"+file] = &fstest.MapFile{Data: []byte(content + "\n")}
		}
	}
	block := t.TempDir()
	if err := os.CopyFS(block, files); err != nil {
		t.Fatal(err)
	}
	want := []Drive{
		{Name: "sda", Serial: "S1", WWN: "naa.1", Model: "Spinner", Size: 1 << 30},
		{Name: "vda", Serial: "V1", Size: 1 << 30},
	}
	if got := listIn(block, nil); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestADiskIsPickedOnlyIfNoOtherMatches(t *testing.T) {
	all := []Drive{{Name: "sda", Serial: "A", Model: "big"}, {Name: "sdb", Serial: "B", Model: "big"}}
	for match, want := range map[config.DiskMatch]string{{Serial: "B"}: "sdb", {Model: "big"}: "", {Serial: "C"}: ""} {
		if got, err := Pick(all, match); got.Name != want || (err == nil) != (want != "") {
			t.Errorf("%v picks %q: %v", match, got.Name, err)
		}
	}
}
