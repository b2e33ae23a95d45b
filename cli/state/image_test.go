package state

import (
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/image/imagetest"
)

func TestAnOperatorsKeyBecomesTheImageKeyButReplacesNone(t *testing.T) {
	h, dir := Home(t.TempDir()), t.TempDir()
	file := func(name string, content []byte) string {
		imagetest.Must(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
		return filepath.Join(dir, name)
	}
	own, other := imagetest.Key(t), imagetest.Key(t)
	key := file("key", x509.MarshalPKCS1PrivateKey(own.PrivateKey))
	certificate := file("certificate", own.Certificate.Raw)
	otherKey := file("other key", x509.MarshalPKCS1PrivateKey(other.PrivateKey))
	otherCertificate := file("other certificate", other.Certificate.Raw)
	imagetest.Must(t, h.ImportImageKey(key, certificate))
	for want, files := range map[string][2]string{
		"already has another image key":  {otherKey, otherCertificate},
		"the certificate of another key": {key, otherCertificate},
		"only a certificate":             {certificate, certificate},
	} {
		if err := h.ImportImageKey(files[0], files[1]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got: %v", want, err)
		}
	}
	_, err := h.Owner()
	imagetest.Must(t, err)
	got, err := h.ImageKey()
	imagetest.Must(t, err)
	if !got.Equal(own.PrivateKey) || !got.Certificate.Equal(own.Certificate) {
		t.Error("the home has another key")
	}
}
