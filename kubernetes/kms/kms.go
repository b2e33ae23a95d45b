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
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
)

const purpose = "secrets"

// Configuration has an apiserver use the provider at [layout.KMSSocket].
const Configuration = `{
  "apiVersion": "apiserver.config.k8s.io/v1",
  "kind": "EncryptionConfiguration",
  "resources": [{
    "resources": ["secrets"],
    "providers": [{"kms": {
      "apiVersion": "v2", "name": "keelson", "endpoint": "unix://` + layout.KMSSocket + `", "timeout": "15s"
    }}]
  }]
}`

// Serve answers at a socket for as long as the process lasts. It returns once the provider works.
func Serve(ctx context.Context, socket, keysFile string, external *config.KMS) error {
	var provider api.KeyManagementServiceServer
	var err error
	if external != nil {
		provider, err = dialExternal(ctx, *external)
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
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	o := &Own{}
	return o, json.Unmarshal(data, &o.Keys)
}

// Status names the current key. When that changes, the apiserver wraps a new seed.
func (o *Own) Status(context.Context, *api.StatusRequest) (*api.StatusResponse, error) {
	return &api.StatusResponse{Version: "v2", Healthz: "ok", KeyId: o.Keys[0].ID()}, nil
}

// Encrypt wraps a key with the current key of the keyring.
func (o *Own) Encrypt(_ context.Context, r *api.EncryptRequest) (*api.EncryptResponse, error) {
	box, err := o.Keys.Seal(purpose, r.GetPlaintext())
	return &api.EncryptResponse{Ciphertext: box.Content, KeyId: box.SealedBy}, err
}

// Decrypt unwraps a key with whichever key of the keyring wrapped it.
func (o *Own) Decrypt(_ context.Context, r *api.DecryptRequest) (*api.DecryptResponse, error) {
	plain, err := o.Keys.Unseal(purpose, pki.Box{SealedBy: r.GetKeyId(), Content: r.GetCiphertext()})
	return &api.DecryptResponse{Plaintext: plain}, err
}

// A relay passes calls on to the operator's KMS, because upstream can only call a Unix socket.
type relay struct {
	api.UnimplementedKeyManagementServiceServer
	remote api.KeyManagementServiceClient
}

// dialExternal returns once the operator's KMS works.
func dialExternal(ctx context.Context, k config.KMS) (relay, error) {
	u, err := url.Parse(k.Endpoint)
	if err != nil {
		return relay{}, err
	}
	target, security := k.Endpoint, insecure.NewCredentials()
	if u.Scheme == "https" {
		secure := pki.Outside(k.Authorities)
		if pair, err := tls.X509KeyPair([]byte(k.Certificate), []byte(k.Key)); err == nil { // It is optional.
			secure.Certificates = []tls.Certificate{pair}
		}
		target, security = "dns:///"+u.Host, credentials.NewTLS(secure)
	}
	conn, err := grpc.NewClient(target, grpc.WithTransportCredentials(security), grpc.WithDisableServiceConfig())
	if err != nil {
		return relay{}, err
	}
	r := relay{remote: api.NewKeyManagementServiceClient(conn)}
	return graph.Persist(ctx, func() (relay, error) {
		conn.ResetConnectBackoff()
		if err := r.check(ctx); err != nil {
			return r, reason.KMSUnavailable.Wrap(fmt.Errorf("the KMS at %s does not work: %w", k.Endpoint, err))
		}
		return r, nil
	})
}

func (r relay) check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	reply, err := r.Status(ctx, &api.StatusRequest{})
	if err != nil {
		return err
	}
	if reply.GetHealthz() != "ok" {
		return errors.New(reply.GetHealthz())
	}
	return nil
}

func (r relay) Status(ctx context.Context, request *api.StatusRequest) (*api.StatusResponse, error) {
	return r.remote.Status(ctx, request)
}

func (r relay) Encrypt(ctx context.Context, request *api.EncryptRequest) (*api.EncryptResponse, error) {
	return r.remote.Encrypt(ctx, request)
}

func (r relay) Decrypt(ctx context.Context, request *api.DecryptRequest) (*api.DecryptResponse, error) {
	return r.remote.Decrypt(ctx, request)
}
