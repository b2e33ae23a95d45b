package nodeapi

import (
	"context"
	"crypto/x509"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/token"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/node/identity"
)

// neverExpires is the year that X.509 uses for a certificate with no end.
const neverExpires = 9999

func (s *server) ListCertificates(
	context.Context, *nodev1.ListCertificatesRequest,
) (*nodev1.ListCertificatesResponse, error) {
	self := s.self()
	if self == nil {
		return nil, s.unavailable(identity.Name)
	}
	files := readCertificateFiles()
	files["node-ca"] = self.Trust
	files["node-api"] = self.Credential
	reply := &nodev1.ListCertificatesResponse{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		certificates, err := pki.ParseCertificates(files[name])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if !strings.HasSuffix(name, "-ca") { // the rest is its chain
			certificates = certificates[:min(len(certificates), 1)]
		}
		for _, certificate := range certificates {
			reply.Certificates = append(reply.Certificates, toCertificate(name, certificate))
		}
	}
	return reply, nil
}

// readCertificateFiles returns, by name, the very files that etcd and Kubernetes' components read. One that has gone
// is empty.
func readCertificateFiles() map[string][]byte {
	files := map[string][]byte{}
	dir := kubecerts.Dir(layout.KubeCredentials)
	paths, _ := filepath.Glob(dir.Certificate("*")) // the pattern is well formed
	for _, path := range paths {
		if path != dir.Anchors() && path != dir.Signer() {
			name := strings.TrimSuffix(filepath.Base(path), ".pem")
			files[name], _ = os.ReadFile(path)
		}
	}
	files["etcd-member"], _ = os.ReadFile(layout.EtcdMember)
	return files
}

func toCertificate(name string, certificate *x509.Certificate) *nodev1.Certificate {
	row := &nodev1.Certificate{
		Name:        name,
		Subject:     valid(certificate.Subject.CommonName),
		Issuer:      valid(certificate.Issuer.CommonName),
		Authority:   certificate.IsCA,
		Fingerprint: token.Hash(certificate),
	}
	if certificate.NotAfter.Year() < neverExpires {
		row.Expires = timestamppb.New(certificate.NotAfter)
	}
	return row
}
