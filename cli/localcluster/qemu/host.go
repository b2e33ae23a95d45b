package qemu

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

const program = "qemu-system-x86_64"

// FirmwareVariable names UEFI firmware that is in none of the usual places.
const FirmwareVariable = "KEELSON_OVMF"

type firmware struct{ code, variables string }

// CheckHost looks for QEMU and its firmware.
func (Driver) CheckHost() error {
	if _, err := exec.LookPath(program); err != nil {
		return fmt.Errorf(`%s is not installed; on Debian install qemu-system-x86 and ovmf, `+
			`or use "--driver namespaces"`, program)
	}
	_, err := findFirmware()
	return err
}

func findFirmware() (firmware, error) {
	// The places of Debian, Fedora and Arch.
	const usual = "/usr/share/OVMF/OVMF_CODE_4M.fd:" +
		"/usr/share/edk2/ovmf/OVMF_CODE.fd:" +
		"/usr/share/edk2/x64/OVMF_CODE.4m.fd"
	places := cmp.Or(os.Getenv(FirmwareVariable), usual)
	for code := range strings.SplitSeq(places, ":") {
		f := firmware{code, strings.Replace(code, "_CODE", "_VARS", 1)}
		_, codeErr := os.Stat(f.code)
		_, variablesErr := os.Stat(f.variables)
		if codeErr == nil && variablesErr == nil && f.code != f.variables {
			return f, nil
		}
	}
	return firmware{}, fmt.Errorf("no UEFI firmware at %s; install the package ovmf, "+
		"or set %s to the full path of an OVMF_CODE file with its OVMF_VARS beside it", places, FirmwareVariable)
}

// Firmware returns the path of the code that machines start with.
func Firmware() (string, error) {
	f, err := findFirmware()
	return f.code, err
}
