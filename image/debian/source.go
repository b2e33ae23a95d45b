package debian

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
)

// The environment variables that say where packages come from.
const (
	// SourceVariable is empty for the host's apt. Otherwise it is a directory of .deb files, or a list of mirrors,
	// each as "URL SUITE", with commas between them.
	SourceVariable = "KEELSON_DEBIAN"
	// KeyringVariable names the OpenPGP keys that a mirror's index must be signed by.
	KeyringVariable = "KEELSON_DEBIAN_KEYRING"
)

const defaultKeyring = "/usr/share/keyrings/debian-archive-keyring.gpg"

var (
	// ErrWrongHash means that a package's file is not the one that the lock or the source's index names.
	ErrWrongHash = errors.New("the file does not have the hash that is expected")
	errGone      = errors.New("the source does not have the file")
)

func keyringFile() string { return cmp.Or(os.Getenv(KeyringVariable), defaultKeyring) }

func usesApt() bool { return os.Getenv(SourceVariable) == "" }

// Open reads the index of the source that the environment names. With apt, that is the host's lists as they are.
func Open(ctx context.Context) (*Index, error) {
	if usesApt() {
		return apt{}.index(ctx, "", nil)
	}
	index, setting := newIndex(), os.Getenv(SourceVariable)
	if !strings.Contains(setting, "://") {
		return index, index.addDirectory(setting)
	}
	for text := range strings.SplitSeq(setting, ",") {
		fields := strings.Fields(text)
		if len(fields) != 2 {
			return nil, fmt.Errorf("%s: %q is not a mirror's URL and a suite, such as trixie", SourceVariable, text)
		}
		m := mirror{url: strings.TrimSuffix(fields[0], "/"), suite: fields[1]}
		if err := index.addMirror(ctx, m, keyringFile()); err != nil {
			return nil, fmt.Errorf("read %s: %w", text, err)
		}
	}
	return index, nil
}
