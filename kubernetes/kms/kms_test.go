package kms_test

import (
	"context"
	"crypto/tls"
	"net"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	api "k8s.io/kms/apis/v2"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/kubernetes/kms"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestAServiceOnTheNetworkIsReachedByMutualTLS(t *testing.T) {
	ca, keys := must(pki.NewCA("test")), pki.Keyring{pki.NewClusterKey()}
	server := grpc.NewServer(
		grpc.Creds(credentials.NewTLS(&tls.Config{
			ClientAuth: tls.RequireAndVerifyClientCert,
			ClientCAs:  ca.Pool(),
			Certificates: []tls.Certificate{
				must(ca.Issue(pki.Request{Name: "kms", Hosts: []string{"127.0.0.1"}})).TLS(),
			},
		})),
	)
	api.RegisterKeyManagementServiceServer(server, &kms.Own{Keys: keys})
	listener := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	go func() { _ = server.Serve(listener) }() // until it is stopped
	defer server.Stop()

	client := string(must(must(ca.Issue(pki.Request{Name: "apiserver", Client: true})).PEM()))
	socket := filepath.Join(t.TempDir(), "s")
	external := &config.KMS{
		Endpoint:    "https://" + listener.Addr().String(),
		Authorities: string(ca.Bundle()),
		Certificate: client,
		Key:         config.Secret(client),
	}
	served := make(chan error, 1)
	graphtest.Run(t, graph.Service{Name: "apiserver", Run: func(ctx context.Context) error {
		served <- kms.Serve(ctx, socket, "", external)
		return nil
	}})
	if err := <-served; err != nil {
		t.Fatal(err)
	}
	conn := must(grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer conn.Close()
	near := api.NewKeyManagementServiceClient(conn)
	wrapped := must(near.Encrypt(t.Context(), &api.EncryptRequest{Plaintext: []byte("seed")}))
	opened := must(
		near.Decrypt(t.Context(), &api.DecryptRequest{Ciphertext: wrapped.GetCiphertext(), KeyId: wrapped.GetKeyId()}),
	)
	if wrapped.GetKeyId() != keys[0].ID() || string(opened.GetPlaintext()) != "seed" {
		t.Errorf("%v opened as %v", wrapped, opened)
	}
}
