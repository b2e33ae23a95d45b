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
	"github.com/keelson-os/keelson/services/cluster/carotation"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
)

// ListCertificates reads the files that the node's programs read.
func (s *server) ListCertificates(
	context.Context,
	*nodev1.ListCertificatesRequest,
) (*nodev1.ListCertificatesResponse, error) {
	m, dir := s.self(), kubecerts.Dir(layout.KubeCredentials)
	if m == nil {
		return nil, s.unavailable("identity")
	}
	files := map[string][]byte{"node-ca": m.Trust, "node-api": m.Credential}
	paths, _ := filepath.Glob(dir.Certificate("*")) // the pattern is sound
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return path == dir.Anchors() || path == dir.Signer() }) {
		files[strings.TrimSuffix(filepath.Base(path), ".pem")], _ = os.ReadFile(path) // one that has gone is left out
	}
	files["etcd-member"], _ = os.ReadFile(layout.EtcdMember)
	reply := &nodev1.ListCertificatesResponse{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		all, err := pki.ParseCertificates(files[name])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		} else if !strings.HasSuffix(name, "-ca") {
			all = all[:min(len(all), 1)]
		}
		for _, c := range all {
			reply.Certificates = append(reply.Certificates, describeCertificate(name, c))
		}
	}
	return reply, nil
}

func describeCertificate(name string, c *x509.Certificate) *nodev1.Certificate {
	row := &nodev1.Certificate{
		Name:        name,
		Subject:     valid(c.Subject.CommonName),
		Issuer:      valid(c.Issuer.CommonName),
		Authority:   c.IsCA,
		Fingerprint: token.Hash(c),
	}
	if c.NotAfter.Year() < 9999 {
		row.Expires = timestamppb.New(c.NotAfter)
	}
	return row
}

func (c cluster) RotateRoots(
	ctx context.Context,
	request *nodev1.RotateRootsRequest,
) (*nodev1.RotateRootsResponse, error) {
	rotator, ok := c.api.Rotator.Peek(c.service)
	if !ok {
		return nil, c.unavailable(carotation.DriverName)
	}
	err := rotator.Begin(ctx, request.GetRoots(), request.GetAuthority())
	return &nodev1.RotateRootsResponse{Step: c.roster().Keys.Rotation.Step}, toStatus(err)
}
