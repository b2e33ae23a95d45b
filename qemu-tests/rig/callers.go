package rig

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

// Presenting sends a certificate whichever CAs the server asks for, and trusts any server.
func Presenting(key tls.Certificate) *tls.Config {
	return &tls.Config{
		InsecureSkipVerify:   true,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &key, nil },
	}
}

// AskHTTPS returns nil only if a server answers a GET with 200.
func AskHTTPS(ctx context.Context, config *tls.Config, address, path string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+path, nil)
	if err != nil {
		return err
	}
	response, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", path, response.Status)
	}
	return nil
}

// AskStatus returns nil only if the node API tells the node's status.
func AskStatus(ctx context.Context, config *tls.Config, address string) error {
	conn, err := dialGRPC(config, address)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = nodev1.NewNodeClient(conn).Status(ctx, &nodev1.StatusRequest{})
	return err
}

// AskEtcd returns nil only if etcd lets the caller read a key.
func AskEtcd(ctx context.Context, config *tls.Config, address string) error {
	conn, err := dialGRPC(config, address)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = etcdserverpb.NewKVClient(conn).Range(ctx, &etcdserverpb.RangeRequest{Key: []byte("/keelson/pki/node")})
	return err
}

func dialGRPC(config *tls.Config, address string) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithNoProxy())
}
