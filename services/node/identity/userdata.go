package identity

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/api/textfile"
)

const (
	// maxLayers is how often a seed may have been encoded: by the CLI, by a provisioning tool, and by the platform.
	maxLayers = 5
	// maxUserData leaves room for the largest seed in base64.
	maxUserData = 2 * seed.MaxSize
)

// unpack returns the seed in user data, which may be in gzip, in base64 or in both. Its errors begin with where, and
// never quote the data, which may be anybody's secret. Blank data is an [fs.ErrNotExist].
func unpack(where string, data []byte) ([]byte, error) {
	for range maxLayers + 1 {
		if len(data) > maxUserData {
			return nil, fmt.Errorf("%s has more than %d bytes", where, maxUserData)
		}
		if bytes.HasPrefix(data, []byte{0x1f, 0x8b}) {
			var err error
			if data, err = gunzip(data); err != nil {
				return nil, fmt.Errorf("%s has gzip that is damaged or cut short: %w", where, err)
			}
			continue
		}
		decoded, _ := textfile.Decode(data) // what is no text is no seed
		text := strings.TrimSpace(string(decoded))
		switch {
		case text == "":
			return nil, fs.ErrNotExist
		case strings.HasPrefix(text, "{"):
			return decoded, nil
		case strings.HasPrefix(text, "#cloud-config"):
			return nil, notASeed(where + " holds another system's cloud-config, which is ignored")
		}
		var isBase64 bool
		if data, isBase64 = fromBase64(text); !isBase64 {
			return nil, notASeed(where + " holds something other than a seed, which is ignored")
		}
	}
	return nil, fmt.Errorf("%s is encoded more than %d times", where, maxLayers)
}

func notASeed(text string) error { return reason.NoSeed.New(text + "; " + adoptionHint) }

// gunzip returns up to one byte more than user data may have. It overlooks a line break after the end.
func gunzip(data []byte) ([]byte, error) {
	r, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	r.Multistream(false)
	return io.ReadAll(io.LimitReader(r, maxUserData+1))
}

// fromBase64 takes either alphabet, in any number of lines, with or without padding.
func fromBase64(text string) ([]byte, bool) {
	text = strings.TrimRight(strings.Join(strings.Fields(text), ""), "=")
	data, err := base64.RawStdEncoding.DecodeString(strings.NewReplacer("-", "+", "_", "/").Replace(text))
	return data, err == nil
}
