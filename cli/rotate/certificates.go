package rotate

import (
	"context"
	"time"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
)

// CertificateHeader names the cells of a [Certificate].
const CertificateHeader = "NODE NAME SUBJECT ISSUER EXPIRES"

// A Certificate is one that a node holds, as "keelson certs list" prints it.
type Certificate struct {
	Node    string `json:"node"`
	Name    string `json:"name"`
	Subject string `json:"subject"`
	Issuer  string `json:"issuer"`
	// Expires is null for one that never expires.
	Expires     *time.Time `json:"expires"`
	IsCA        bool       `json:"authority"`
	Fingerprint string     `json:"fingerprint"`
}

// Cells returns the certificate's line of a table.
func (c Certificate) Cells() []string {
	expires := "never"
	if c.Expires != nil {
		expires = c.Expires.Format(time.RFC3339)
	}
	return []string{c.Node, c.Name, c.Subject, c.Issuer, expires}
}

// ListCertificates returns those of the selected node, or else of all. It may return some together with an error.
func ListCertificates(ctx context.Context, cluster conn.Cluster) ([]Certificate, error) {
	var all []Certificate
	err := cluster.OnEach(ctx, conn.Bounded(func(ctx context.Context, s *conn.Session) error {
		reply, err := s.ListCertificates(ctx, &nodev1.ListCertificatesRequest{})
		for _, c := range reply.GetCertificates() {
			all = append(all, toCertificate(s.Node.Name, c))
		}
		return err
	}))
	return all, err
}

func toCertificate(node string, c *nodev1.Certificate) Certificate {
	certificate := Certificate{
		Node:        node,
		Name:        c.GetName(),
		Subject:     c.GetSubject(),
		Issuer:      c.GetIssuer(),
		IsCA:        c.GetAuthority(),
		Fingerprint: c.GetFingerprint(),
	}
	if c.GetExpires() != nil {
		certificate.Expires = new(c.GetExpires().AsTime())
	}
	return certificate
}
