package debian

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/clearsign"
	"github.com/ulikunitz/xz"
)

const (
	maxDownload  = 512 << 20
	mainList     = "main/binary-amd64/Packages.xz"
	firmwareList = firmwareComponent + "/binary-amd64/Packages.xz"
)

// A mirror is one suite of a Debian archive. Its signed InRelease file has the hashes of its lists, and those have
// the hashes of the packages.
type mirror struct{ url, suite string }

func (x *Index) addMirror(ctx context.Context, m mirror, keyring string) error {
	release, err := m.release(ctx, keyring)
	if err != nil {
		return err
	}
	lists := []string{mainList}
	if strings.Contains(release, firmwareList) {
		lists = append(lists, firmwareList)
	}
	for _, name := range lists {
		text, err := m.list(ctx, release, name)
		if err != nil {
			return err
		}
		x.add(text, origin{download: m.download})
	}
	return nil
}

// release returns the text of the InRelease file, if a key of the keyring has signed it.
func (m mirror) release(ctx context.Context, keyring string) (string, error) {
	keys, err := os.ReadFile(keyring)
	if err != nil {
		return "", fmt.Errorf("%w; install debian-archive-keyring, or set %s", err, KeyringVariable)
	}
	ring, err := openpgp.ReadKeyRing(bytes.NewReader(keys))
	if err != nil {
		return "", fmt.Errorf("%s: %w", keyring, err)
	}
	data, err := m.get(ctx, "dists/"+m.suite+"/InRelease")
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

// list returns the text of a list of packages, if the release has its hash.
func (m mirror) list(ctx context.Context, release, name string) (string, error) {
	packed, err := m.get(ctx, "dists/"+m.suite+"/"+name)
	if err != nil {
		return "", err
	}
	line := fmt.Sprintf("%s %d %s", hashOf(packed), len(packed), name)
	singleSpaced := strings.Join(strings.Fields(release), " ")
	if !strings.Contains(singleSpaced, line) {
		return "", errors.New("its list of packages is not the one that was signed")
	}
	reader, err := xz.NewReader(bytes.NewReader(packed))
	if err != nil {
		return "", err
	}
	text, err := io.ReadAll(reader)
	return string(text), err
}

func (m mirror) download(ctx context.Context, p Package, path string) error {
	data, err := m.get(ctx, p.Filename)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}

func (m mirror) get(ctx context.Context, path string) ([]byte, error) {
	url := m.url + "/" + path
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		return io.ReadAll(io.LimitReader(response.Body, maxDownload))
	case http.StatusNotFound, http.StatusGone:
		return nil, fmt.Errorf("get %s: %s: %w", url, response.Status, errGone)
	default:
		return nil, fmt.Errorf("get %s: %s", url, response.Status)
	}
}
