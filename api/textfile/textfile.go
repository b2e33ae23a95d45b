// Package textfile turns the bytes of a file that a person has saved into UTF-8.
package textfile

import (
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode follows a byte-order mark for UTF-8 or UTF-16, as Windows' tools write one, and drops the mark.
// It returns data that has no mark as it is, so that its parser can say what is wrong with it.
func Decode(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return text, err
}
