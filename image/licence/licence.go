// Package licence names the licences in a text, for the image's manifest.
package licence

import (
	"regexp"
	"slices"
	"strings"
)

// phrases are words that only that licence has, in lower case without punctuation.
var phrases = map[string]string{
	"apache license version 2 0":                                             "Apache-2.0",
	"permission is hereby granted free of charge to any person obtaining":    "MIT",
	"redistributions in binary form must reproduce":                          "BSD-2-Clause",
	"distribute this software for any purpose with or without fee is hereby": "ISC",
	"mozilla public license version 2 0":                                     "MPL-2.0",
	"gnu lesser general public license version 3":                            "LGPL-3.0",
	"free and unencumbered software released into the public domain":         "Unlicense",
	"cc0 1 0 universal": "CC0-1.0",
	"altered source versions must be plainly marked as such":                   "Zlib",
	"creative commons attribution sharealike 4 0 international public license": "CC-BY-SA-4.0",
}

var (
	notWords = regexp.MustCompile(`[^a-z0-9]+`)
	field    = regexp.MustCompile(`(?m)^License: *(\S.*?) *$`)
	common   = regexp.MustCompile(`/usr/share/common-licenses/([A-Za-z0-9.-]*[A-Za-z0-9])`)
)

// InText returns the SPDX names of the licences whose text is in text.
func InText(text string) []string {
	words := notWords.ReplaceAllString(strings.ToLower(text), " ")
	var found []string
	for phrase, name := range phrases {
		if !strings.Contains(words, phrase) {
			continue
		}
		if name == "BSD-2-Clause" && strings.Contains(words, "endorse or promote products") {
			name = "BSD-3-Clause"
		}
		found = append(found, name)
	}
	return sorted(found)
}

// InCopyright returns the licences in a Debian copyright file, by Debian's
// names. They cover the whole source package, so not each applies to a binary.
func InCopyright(text string) []string {
	if found := matches(field, text); len(found) > 0 {
		return sorted(found)
	}
	return sorted(append(matches(common, text), InText(text)...))
}

func matches(pattern *regexp.Regexp, text string) (found []string) {
	for _, m := range pattern.FindAllStringSubmatch(text, -1) {
		found = append(found, m[1])
	}
	return found
}

func sorted(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}
