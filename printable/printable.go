// Package printable makes untrusted text safe to show on a terminal.
package printable

import (
	"strconv"
	"strings"
	"unicode"
)

// Line replaces each character that a terminal would act on, but for tabs,
// with its Go escape.
func Line(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) || r == '\t' {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
