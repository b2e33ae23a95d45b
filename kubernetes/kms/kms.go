// Package kms is the apiserver's KMS v2 provider. It wraps the keys that encrypt
// Secrets with one that is derived from the cluster key, or has the operator's service do it.
package kms

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	api "k8s.io/kms/apis/v2"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
)

const purpose = "secrets"

// Configuration has an apiserver use the provider at [layout.KMSSocket].
const Configuration = `{"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": [{"resources": ["secrets"],
  "providers": [{"kms": {"apiVersion": "v2", "name": "keelson", "endpoint": "unix://` + layout.KMSSocket + `", "timeout": "15s"}}]}]}`

// Serve answers at a socket for as long as the process lasts. It returns once the provider works.
func Serve(ctx context.Context, socket, keysFile string, external *config.KMS) error {
	var provider api.KeyManagementServiceServer
	var err error
	if external != nil {
		provider, err = reach(ctx, *external)
	} else {
		provider, err = load(keysFile)
	}
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", socket)
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	api.RegisterKeyManagementServiceServer(server, provider)
	go func() { _ = server.Serve(listener) }() // the apiserver's own health check would tell
	return os.Chmod(socket, 0o600)
}

// Own wraps keys with a keyring.
type Own struct {
	api.UnimplementedKeyManagementServiceServer
	Keys pki.Keyring
}

func load(path string) (*Own, error) {
	o := &Own{}
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &o.Keys)
	}
	return o, err
}

// Status implements the API.
func (o *Own) Status(context.Context, *api.StatusRequest) (*api.StatusResponse, error) {
	return &api.StatusResponse{Version: "v2", Healthz: "ok", KeyId: o.Keys[0].ID()}, nil
}

// Encrypt implements the API.
func (o *Own) Encrypt(_ context.Context, r *api.EncryptRequest) (*api.EncryptResponse, error) {
	box, err := o.Keys.Seal(purpose, r.GetPlaintext())
	return &api.EncryptResponse{Ciphertext: box.Content, KeyId: box.SealedBy}, err
}

// Decrypt implements the API.
func (o *Own) Decrypt(_ context.Context, r *api.DecryptRequest) (*api.DecryptResponse, error) {
	plain, err := o.Keys.Unseal(purpose, pki.Box{SealedBy: r.GetKeyId(), Content: r.GetCiphertext()})
	return &api.DecryptResponse{Plaintext: plain}, err
}

// A relay passes calls on, since upstream calls nothing but a socket.
type relay struct {
	api.UnimplementedKeyManagementServiceServer
	far api.KeyManagementServiceClient
}

func reach(ctx context.Context, k config.KMS) (relay, error) {
	u, err := url.Parse(k.Endpoint)
	if err != nil {
		return relay{}, err
	}
	target, security := k.Endpoint, insecure.NewCredentials()
	if u.Scheme == "https" {
		secure := pki.Outside(k.Authorities)
		if pair, err := tls.X509KeyPair([]byte(k.Certificate), []byte(k.Key)); err == nil { // or else there is none
			secure.Certificates = []tls.Certificate{pair}
		}
		target, security = "dns:///"+u.Host, credentials.NewTLS(secure)
	}
	conn, err := grpc.NewClient(target, grpc.WithTransportCredentials(security), grpc.WithDisableServiceConfig())
	if err != nil {
		return relay{}, err
	}
	r := relay{far: api.NewKeyManagementServiceClient(conn)}
	return graph.Persist(ctx, func() (relay, error) {
		attempt, cancel := context.WithTimeout(ctx, 15*time.Second)
		defer cancel()
		conn.ResetConnectBackoff()
		reply, err := r.Status(attempt, &api.StatusRequest{})
		if err == nil && reply.GetHealthz() != "ok" {
			err = errors.New(reply.GetHealthz())
		}
		if err != nil {
			err = fmt.Errorf("the KMS at %s does not work: %w", k.Endpoint, err)
		}
		return r, err
	})
}

func (r relay) Status(ctx context.Context, request *api.StatusRequest) (*api.StatusResponse, error) {
	return r.far.Status(ctx, request)
}

func (r relay) Encrypt(ctx context.Context, request *api.EncryptRequest) (*api.EncryptResponse, error) {
	return r.far.Encrypt(ctx, request)
}

func (r relay) Decrypt(ctx context.Context, request *api.DecryptRequest) (*api.DecryptResponse, error) {
	return r.far.Decrypt(ctx, request)
}
