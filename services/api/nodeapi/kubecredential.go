package nodeapi

import (
	"context"
	"fmt"
	"time"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// The lifetimes that a user's certificate for Kubernetes may have.
const (
	minTTL = time.Minute
	maxTTL = 365 * 24 * time.Hour
)

func (s *server) IssueKubernetesCredential(
	ctx context.Context, request *nodev1.IssueKubernetesCredentialRequest,
) (*nodev1.IssueKubernetesCredentialResponse, error) {
	key, err := pki.ParsePublicKey(request.GetPublicKey())
	if err != nil {
		return nil, invalid(err)
	}
	ttl := request.GetTtl().AsDuration()
	if ttl < minTTL || ttl > maxTTL {
		return nil, invalid(fmt.Errorf("the lifetime is %s, and must be from 1 minute to 365 days", ttl))
	}
	cas, ok := s.api.PKI.Peek(s.service)
	if !ok {
		return nil, s.unavailable(pkiService)
	}
	user := s.caller(ctx)
	if err := require(user, membership.Reader); err != nil {
		return nil, err
	}
	ca := cas[pki.Kubernetes]
	wanted := pki.Request{
		Name:     kubecerts.UserPrefix + user.Name,
		Groups:   []string{kubernetesGroup(user.Role)},
		Member:   user.ID,
		Client:   true,
		Lifetime: ttl,
	}
	certificate, err := ca.Sign(wanted, key)
	if err != nil {
		return nil, err
	}
	return &nodev1.IssueKubernetesCredentialResponse{
		Certificate: pki.CertificatesPEM(certificate),
		Authorities: ca.Anchors(),
		ServerName:  layout.APIServerAlias,
		VirtualIp:   s.assignment().Names.VirtualIP,
	}, nil
}

// kubernetesGroup returns the group to which the cluster binds a role's rights.
func kubernetesGroup(role membership.Role) string {
	switch role {
	case membership.Admin:
		return kubecerts.AdminGroup
	case membership.Operator:
		return kubecerts.OperatorGroup
	case membership.Reader:
		return kubecerts.ReaderGroup
	default:
		return ""
	}
}
