package qemu

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/image/imagetest"
)

func TestADiskBeginsWithTheImageAndReplacesNone(t *testing.T) {
	image, disk := filepath.Join(t.TempDir(), "image"), filepath.Join(t.TempDir(), "disk")
	content := slices.Concat([]byte("first"), make([]byte, 2<<20), []byte("last"))
	imagetest.Must(t, os.WriteFile(image, content, 0o600))
	imagetest.Must(t, copyDisk(disk, image))
	f, err := os.Open(disk)
	imagetest.Must(t, err)
	defer f.Close()
	start, err := io.ReadAll(io.LimitReader(f, int64(len(content))))
	imagetest.Must(t, err)
	if size, _ := f.Seek(0, io.SeekEnd); size != diskSize || !bytes.Equal(start, content) {
		t.Errorf("the disk has %d bytes, and the image's content: %t", size, bytes.Equal(start, content))
	}
	if copyDisk(disk, image) == nil {
		t.Error("a disk that exists was overwritten")
	}
}

func TestFirmwareNeedsItsVariablesBesideIt(t *testing.T) {
	dir := t.TempDir()
	code := filepath.Join(dir, "OVMF_CODE.fd")
	t.Setenv(FirmwareVariable, code)
	imagetest.Must(t, os.WriteFile(code, nil, 0o600))
	if _, err := Firmware(); err == nil {
		t.Error("firmware with no variables was found")
	}
	imagetest.Must(t, os.WriteFile(filepath.Join(dir, "OVMF_VARS.fd"), nil, 0o600))
	if got, err := Firmware(); err != nil || got != code {
		t.Errorf("it found %q: %v", got, err)
	}
}

func TestGreetingsAndEventsAreNoReply(t *testing.T) {
	const output = `{"QMP": {}} {"event": "RESET"} {"error": {"desc": "no"}}`
	reply, err := call(json.NewEncoder(io.Discard), json.NewDecoder(strings.NewReader(output)), qmpRequest{})
	if err != nil || reply.Error == nil || reply.Error.Desc != "no" {
		t.Errorf("the reply is %+v: %v", reply, err)
	}
}
