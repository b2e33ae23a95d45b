package udev

import "testing"

func TestAGoogleDiskIsNamedAsItWasAttached(t *testing.T) {
	for text, want := range map[string]string{
		`{"device_name":"persistent-disk-0","disk_type":"PERSISTENT"}`: "persistent-disk-0",
		`{"disk_type": "PERSISTENT", "device_name": "pvc-1f_a.b"}`:     "pvc-1f_a.b",
		`{"device_name":"../../sda"}`:                                  "",
		`{"device_name":"two links"}`:                                  "",
		``:                                                             "",
	} {
		identity := make([]byte, 4096)
		copy(identity[384:], text)
		if got := googleDiskName(identity); got != want {
			t.Errorf("%s gives %q, want %q", text, got, want)
		}
	}
}
