package nodeapi

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

const (
	minTTL = time.Minute
	maxTTL = 365 * 24 * time.Hour
)

func (s *server) IssueKubernetesCredential(
	ctx context.Context,
	request *nodev1.IssueKubernetesCredentialRequest,
) (*nodev1.IssueKubernetesCredentialResponse, error) {
	key, err := pki.ParsePublicKey(request.GetPublicKey())
	if err != nil {
		return nil, withStatus(codes.InvalidArgument, err)
	}
	ttl := request.GetTtl().AsDuration()
	if ttl < minTTL || ttl > maxTTL {
		return nil, status.Errorf(
			codes.InvalidArgument,
			"the lifetime is %s, and must be from 1 minute to 365 days",
			ttl,
		)
	}
	authorities, ok := s.api.PKI.Peek(s.service)
	if !ok {
		return nil, s.unavailable("pki")
	}
	authority := authorities[pki.Kubernetes]
	u := s.caller(ctx)
	if err := require(u, membership.Reader); err != nil {
		return nil, err
	}
	group := map[membership.Role]string{membership.Admin: kubecerts.AdminGroup, membership.Operator: kubecerts.OperatorGroup, membership.Reader: kubecerts.ReaderGroup}[u.Role]
	certificate, err := authority.Sign(
		pki.Request{
			Name:     kubecerts.UserPrefix + u.Name,
			Groups:   []string{group},
			Member:   u.ID,
			Client:   true,
			Lifetime: ttl,
		},
		key,
	)
	if err != nil {
		return nil, err
	}
	return &nodev1.IssueKubernetesCredentialResponse{
		Certificate: pki.CertificatesPEM(certificate),
		Authorities: authority.Anchors(),
		ServerName:  layout.APIServerAlias,
		VirtualIp:   s.assignment().Names.VirtualIP,
	}, nil
}
