package provision

import (
	"fmt"
	"strings"
	"testing"
)

func TestTheFlagsForAMirror(t *testing.T) {
	for want, o := range map[string]InstallerOptions{
		"size=480GB and <nil>":      {Disk: []string{"size=480GB"}},
		"size=480GB and size=480GB": {Disk: []string{"size=480GB"}, Mirror: true},
		"any disk and any disk":     {Mirror: true},
		"serial=A and serial=B":     {Disk: []string{"serial=A"}, SecondDisk: []string{"serial=B"}},
		"name the other":            {Disk: []string{"serial=A"}, Mirror: true},
		"a mirror needs two disks":  {Disk: []string{"wwn=0xA"}, SecondDisk: []string{"wwn=0xa"}},
		`--second-disk "sdb"`:       {SecondDisk: []string{"sdb"}},
		"a seed installs nothing":   {Mirror: true, Format: FormatSeed},
	} {
		if o.Format == "" {
			o.Format = FormatUSB
		}
		plan, err := o.plan("first.img")
		got := fmt.Sprint(plan.Disk, " and ", plan.Mirror)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%+v: got %s", o, got)
		}
	}
}
