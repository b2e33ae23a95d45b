package installerimage

import (
	"bytes"
	"os"
	"testing"

	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/image/installer"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/esp"
)

func TestAStickCarriesTheCertificateForTheFirmwaresMenu(t *testing.T) {
	key := imagetest.Key(t)
	program, err := tinyImage(t).Program(installer.Plan{}, key)
	imagetest.Must(t, err)
	stick := written(t, func(f *os.File) error { return WriteUSB(f, program) })
	fat := esp.Region{Disk: stick, Offset: disk.Offset(disk.ESP), Size: fatSize(program), Sector: sector}
	if got, err := fat.Read("KEELSON.CER"); err != nil || !bytes.Equal(got, key.Certificate.Raw) {
		t.Errorf("the stick has %d bytes of a certificate: %v", len(got), err)
	}
}
