package debian

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/clearsign"
	"github.com/ulikunitz/xz"
	"pault.ag/go/debian/deb"
)

// The environment variables that say where packages come from.
const (
	// SourceVariable is empty for the host's apt; or a folder of .deb files; or
	// mirrors, as "URL SUITE" with commas between.
	SourceVariable = "KEELSON_DEBIAN"
	// KeyringVariable names the OpenPGP keys that a mirror's index must be signed by.
	KeyringVariable = "KEELSON_DEBIAN_KEYRING"
)

const maxDownload = 512 << 20

// Open reads the index of the source that the environment names.
func Open(ctx context.Context) (*Index, error) {
	x, setting := &Index{}, os.Getenv(SourceVariable)
	switch {
	case setting == "":
		return x, x.addApt(ctx)
	case !strings.Contains(setting, "://"):
		return x, x.addFolder(setting)
	}
	for mirror := range strings.SplitSeq(setting, ",") {
		fields := strings.Fields(mirror)
		if len(fields) != 2 {
			return nil, fmt.Errorf("%s: %q is not a mirror's URL and a suite, such as trixie", SourceVariable, mirror)
		}
		keyring := cmp.Or(os.Getenv(KeyringVariable), "/usr/share/keyrings/debian-archive-keyring.gpg")
		if err := x.addMirror(ctx, strings.TrimSuffix(fields[0], "/"), fields[1], keyring); err != nil {
			return nil, fmt.Errorf("read %s: %w", mirror, err)
		}
	}
	return x, nil
}

func (x *Index) addApt(ctx context.Context) error {
	text, err := exec.CommandContext(ctx, "apt-cache", "dumpavail").Output()
	if err != nil {
		return fmt.Errorf(
			"ask apt for its packages: %w; without apt, set %s to a mirror or a folder",
			err,
			SourceVariable,
		)
	}
	x.add(string(text), func(ctx context.Context, p Package, path string) error {
		dir, err := os.MkdirTemp(filepath.Dir(path), "apt")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		download := exec.CommandContext(ctx, "apt-get", "download", p.Package+"="+p.Version.String())
		download.Dir = dir
		out, err := download.CombinedOutput()
		files, _ := os.ReadDir(dir)
		if err != nil || len(files) != 1 {
			return errors.Join(fmt.Errorf("apt-get download failed; apt-get update may help: %s", out), err)
		}
		return os.Rename(filepath.Join(dir, files[0].Name()), path)
	})
	return nil
}

func (x *Index) addFolder(dir string) error {
	files, err := os.ReadDir(dir)
	if err != nil {
		return fmt.Errorf("%s: %w", SourceVariable, err)
	}
	for _, file := range files {
		if filepath.Ext(file.Name()) != ".deb" {
			continue
		}
		source := filepath.Join(dir, file.Name())
		data, err := os.ReadFile(source)
		if err != nil {
			return err
		}
		archive, err := deb.Load(bytes.NewReader(data), source)
		if err != nil {
			return fmt.Errorf("%s: %w", source, err)
		}
		var paragraph string
		for _, field := range []string{"Package", "Version", "Architecture", "Depends", "Pre-Depends"} {
			if value := archive.Control.Values[field]; value != "" {
				paragraph += field + ": " + value + "\n"
			}
		}
		x.add(
			fmt.Sprintf("%sSHA256: %x", paragraph, sha256.Sum256(data)),
			func(_ context.Context, _ Package, path string) error {
				data, err := os.ReadFile(source)
				if err != nil {
					return err
				}
				return os.WriteFile(path, data, 0o644)
			},
		)
		archive.Close()
	}
	return nil
}

func (x *Index) addMirror(ctx context.Context, base, suite, keyring string) error {
	release, err := signedRelease(ctx, base+"/dists/"+suite+"/InRelease", keyring)
	if err != nil {
		return err
	}
	err = x.addList(ctx, base, suite, release, "main/binary-amd64/Packages.xz")
	if firmware := "non-free-firmware/binary-amd64/Packages.xz"; err == nil && strings.Contains(release, firmware) {
		err = x.addList(ctx, base, suite, release, firmware)
	}
	return err
}

func (x *Index) addList(ctx context.Context, base, suite, release, list string) error {
	packed, err := get(ctx, base+"/dists/"+suite+"/"+list)
	if err != nil {
		return err
	}
	if entry := fmt.Sprintf(
		"%x %d %s",
		sha256.Sum256(packed),
		len(packed),
		list,
	); !strings.Contains(
		strings.Join(strings.Fields(release), " "),
		entry,
	) {
		return errors.New("its list of packages is not the one that was signed")
	}
	reader, err := xz.NewReader(bytes.NewReader(packed))
	if err != nil {
		return err
	}
	text, err := io.ReadAll(reader)
	x.add(string(text), func(ctx context.Context, p Package, path string) error {
		data, err := get(ctx, base+"/"+p.Filename)
		if err != nil {
			return err
		}
		return os.WriteFile(path, data, 0o644)
	})
	return err
}

func signedRelease(ctx context.Context, url, keyring string) (string, error) {
	keys, err := os.ReadFile(keyring)
	if err != nil {
		return "", fmt.Errorf("%w; install debian-archive-keyring, or set %s", err, KeyringVariable)
	}
	ring, err := openpgp.ReadKeyRing(bytes.NewReader(keys))
	if err != nil {
		return "", fmt.Errorf("%s: %w", keyring, err)
	}
	data, err := get(ctx, url)
	if err != nil {
		return "", err
	}
	block, _ := clearsign.Decode(data)
	if block == nil {
		return "", errors.New("its InRelease is not signed")
	}
	if _, err := block.VerifySignature(ring, nil); err != nil {
		return "", fmt.Errorf("its InRelease is not signed by a key in %s: %w", keyring, err)
	}
	return string(block.Plaintext), nil
}

func get(ctx context.Context, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("get %s: %s", url, response.Status)
	}
	return io.ReadAll(io.LimitReader(response.Body, maxDownload))
}
