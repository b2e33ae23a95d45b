package platform

import (
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// DMI is where Linux shows what the firmware says of the machine.
const DMI = "/sys/class/dmi/id"

// ReadSMBIOS reads a directory such as [DMI]. What the firmware does not say stays empty.
func ReadSMBIOS(dir string) SMBIOS {
	read := func(name string) string {
		text, _ := os.ReadFile(filepath.Join(dir, name))
		return strings.TrimSpace(string(text))
	}
	return SMBIOS{
		Vendor:      read("sys_vendor"),
		Product:     read("product_name"),
		Serial:      read("product_serial"),
		UUID:        read("product_uuid"),
		AssetTag:    read("chassis_asset_tag"),
		BIOSVendor:  read("bios_vendor"),
		BIOSVersion: read("bios_version"),
	}
}

// NewClient returns the client for [Machine.HTTP]. TCP's keep-alives end a waiting request whose server has gone.
func NewClient() *http.Client {
	return &http.Client{
		Transport: &http.Transport{
			DialContext:            (&net.Dialer{Timeout: 10 * time.Second, KeepAlive: time.Minute}).DialContext,
			IdleConnTimeout:        30 * time.Second,
			MaxResponseHeaderBytes: 64 << 10,
			DisableCompression:     true,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}
