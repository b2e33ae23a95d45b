package udev

import (
	"fmt"
	"os"
	"regexp"

	"github.com/keelson-os/keelson/storage/smart"
)

// PrintGoogleDiskName is the program that a rule runs with an NVMe disk's device file. It returns only if it fails.
func PrintGoogleDiskName() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "give the device file of one NVMe disk")
		return
	}
	identity, err := smart.IdentifyNamespace(os.Args[1])
	if err != nil {
		fmt.Fprintf(os.Stderr, "identify %s: %v\n", os.Args[1], err)
		return
	}
	device := googleDiskName(identity)
	if device == "" {
		fmt.Fprintln(os.Stderr, os.Args[1], "has no name from Compute Engine")
		return
	}
	fmt.Fprintln(os.Stdout, device)
	os.Exit(0)
}

// googleDiskName returns the name under which a disk was attached, or "". It is in JSON, in the vendor's part of the
// namespace's identity.
func googleDiskName(identity []byte) string {
	const vendorsPart = 384
	field := regexp.MustCompile(`"device_name":\s*"([\w.-]+)"`)
	if match := field.FindSubmatch(identity[vendorsPart:]); match != nil {
		return string(match[1])
	}
	return ""
}
