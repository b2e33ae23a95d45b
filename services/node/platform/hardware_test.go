package platform

import (
	"os"
	"path/filepath"
	"reflect"
	"testing"
)

func TestEveryFieldOfSMBIOSIsRead(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{
		"sys_vendor", "product_name", "product_serial", "product_uuid", "chassis_asset_tag", "bios_vendor",
		"bios_version",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(name+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	got := reflect.ValueOf(ReadSMBIOS(dir))
	for i := range got.NumField() {
		if got.Field(i).IsZero() {
			t.Errorf("%s is not read", got.Type().Field(i).Name)
		}
	}
}
