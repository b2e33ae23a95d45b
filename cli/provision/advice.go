package provision

import (
	"cmp"

	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/image/installerimage"
)

// Preconditions says, line by line, what a machine from the factory needs before the installer image at path works on
// it. The firmware's own refusal does not say what to do, and comes before anything of Keelson's runs.
func (o InstallerOptions) Preconditions(path string, home state.Home) []string {
	certificate := installerimage.CertificateFile + " from the stick or CD"
	switch cmp.Or(o.Format, formatOf(path)) {
	case FormatSeed:
		return nil
	case FormatEFI:
		certificate = home.ImageCertificateFile()
	}
	lines := []string{
		"With Secure Boot on, the firmware must trust your image key. In its menu, add " + certificate +
			" to db, or turn Secure Boot off.",
	}
	if o.Enrol {
		lines = []string{"First clear the Secure Boot keys in the firmware's menu, which puts it in setup mode."}
	}
	overwritten, blank := "the machine's disk", "a blank disk"
	if o.isMirror() {
		lines = append(lines, "A mirror needs two disks in the machine.")
		overwritten, blank = "both disks", "blank disks"
	}
	if o.Wipe || o.Reinstall {
		return append(lines, "The installer overwrites "+overwritten+", even one that holds another system.")
	}
	return append(lines, "The installer takes only "+blank+". To overwrite another system, make it with --wipe.")
}
