package licence

import (
	"strings"
	"testing"
)

func TestLicencesAreKnownByTheirWordsWhateverTheLayout(t *testing.T) {
	const bsd = "Redistributions in binary\n * form must reproduce the above"
	for text, want := range map[string]string{
		"Apache License\n   Version 2.0, January 2004": "Apache-2.0",
		bsd: "BSD-2-Clause",
		bsd + " may not be used to endorse or promote products": "BSD-3-Clause",
		bsd + "\nApache License, Version 2.0":                   "Apache-2.0 BSD-2-Clause",
		"All rights reserved.":                                  "",
	} {
		if got := strings.Join(InText(text), " "); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestACopyrightFilesFieldsWinOverItsProse(t *testing.T) {
	const prose = "See /usr/share/common-licenses/GPL-2.\nApache License, Version 2.0\n"
	for text, want := range map[string]string{
		prose: "Apache-2.0 GPL-2",
		"License: MIT \nLicense: GPL-2+\nLicense: MIT\n" + prose: "GPL-2+ MIT",
	} {
		if got := strings.Join(InCopyright(text), " "); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}
