package nodeapi

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/token"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/carotation"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/membership"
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

func (s *server) describeRoots(all []graph.Status, v membership.View, reply *nodev1.StatusResponse) {
	r := v.Keys.Rotation
	own, _ := graph.Find(all, carotation.Name)
	driver, _ := graph.Find(all, carotation.DriverName)
	if driver.State != graph.Running {
		driver.Detail = ""
	}
	due := v.Due()
	reply.Rotation = &nodev1.Rotation{
		Step:     r.Step,
		Stage:    string(r.Stage),
		Roots:    r.CAs,
		WaitsFor: due[:min(len(due), 100)],
		Detail:   valid(cmp.Or(own.Detail, driver.Detail)),
	}
	if self := v.Members[v.Self]; self != nil && self.InEtcd() {
		reply.Rotation.HeldUpBy = v.HeldUpBy()
	}
	if away := reply.Rotation.HeldUpBy; len(away) > 0 {
		reply.Warnings = append(
			reply.Warnings,
			fmt.Sprintf("the rotation is held up by %.500s: bring it back, or remove it", strings.Join(away, ", ")),
		)
	} else if r.Stage != "" && reply.Rotation.Detail != "" {
		reply.Warnings = append(reply.Warnings, fmt.Sprintf("a rotation is at %s: %s", r.Stage, reply.Rotation.Detail))
	}
	if authorities, ok := s.api.PKI.Peek(s.service); ok {
		if end := authorities[pki.Kubernetes].Certificate.NotAfter; time.Until(end) < pki.MinLifeLeft {
			reply.Warnings = append(
				reply.Warnings,
				`the Kubernetes authority ends at `+end.Format(
					time.RFC3339,
				)+`; replace it with "keelson certs rotate kubernetes"`,
			)
		}
	}
}
