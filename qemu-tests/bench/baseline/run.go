package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/kubernetes/kms"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/node/identity"
)

// registry serves the image of the pod that takes the measurements.
const registry = "registry.keelson.test"

// A command gives a program's arguments, and the content of the file that CONFIG in them stands for.
type command func(id *identity.Identity, address netip.Addr) (arguments, config string)

func (s system) run(name string, c command, after ...graph.Key) graph.Service {
	return graph.Service{
		Name:  name,
		Needs: append(after, s.self, s.address, s.prepared),
		Run: func(ctx context.Context) error {
			arguments, config := c(s.self.Get(ctx), s.address.Get(ctx))
			file := filepath.Join(layout.Run, name+".conf")
			output, input, err := os.Pipe()
			if err != nil {
				return err
			}
			if err := atomicfile.WriteFile(file, []byte(config), 0o600); err != nil {
				return err
			}
			go func() { s.logs.Ingest(name, output); output.Close() }()
			p, err := s.Reaper.Start(
				process.Spec{Path: filepath.Join(layout.Bin, name), Files: []*os.File{output, input, input},
					Args: strings.Fields(name + " " + strings.ReplaceAll(arguments, "CONFIG", file))},
			)
			if input.Close(); err != nil {
				return err
			}
			graph.Ready(ctx)
			err = p.Wait()
			time.Sleep(100 * time.Millisecond) // for its last words
			return fmt.Errorf("%w: %s", err, s.logs.LastError(name))
		},
	}
}

// encrypt serves Keelson's KMS provider. Doing so here spares the baseline the process that a plugin would be.
func (s system) encrypt(ready, controller *graph.Value[struct{}]) graph.Service {
	return graph.Service{
		Name:     "kms",
		Needs:    graph.Keys(controller),
		Provides: graph.Keys(ready),
		Run: func(ctx context.Context) error {
			controllerSecrets, err := identity.ControllerSecretsFormat.Load(layout.ControllerSecrets)
			if err != nil {
				return err
			}
			if err := dir.WriteSecretsKeys(controllerSecrets.Keys()); err != nil {
				return err
			}
			if err := os.MkdirAll(layout.KubeSettings, 0o700); err != nil {
				return err
			}
			if err := os.RemoveAll(layout.KMSSocket); err != nil {
				return err
			}
			if err := kms.Serve(ctx, layout.KMSSocket, dir.SecretsKeys(), nil); err != nil {
				return err
			}
			ready.Provide(ctx, struct{}{})
			return nil
		},
	}
}

// await provides ready once a URL answers with 200. It asks as often as Keelson does.
func (s system) await(url string, ready *graph.Value[struct{}], after ...graph.Key) graph.Service {
	return graph.Service{
		Name:     url,
		Needs:    append(after, s.prepared),
		Provides: graph.Keys(ready),
		Run: func(ctx context.Context) error {
			admin, err1 := tls.LoadX509KeyPair(dir.Certificate(kubecerts.DNS), dir.Certificate(kubecerts.DNS))
			request, err2 := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
			if err := errors.Join(err1, err2); err != nil {
				return err
			}
			transport := &http.Transport{
				TLSClientConfig: &tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{admin}},
			}
			defer transport.CloseIdleConnections()
			for retry.Sleep(ctx, 500*time.Millisecond) {
				if response, err := transport.RoundTrip(request); err == nil {
					_, _ = io.Copy(io.Discard, response.Body) // to keep the connection
					if response.Body.Close(); response.StatusCode == http.StatusOK {
						ready.Provide(ctx, struct{}{})
						break
					}
				}
			}
			return nil
		},
	}
}

// importPause returns once containerd listens and has the sandbox image.
func (s system) importPause(ctx context.Context) error {
	mirror := fmt.Appendf(nil, "[host.\"http://%s:5000\"]\n", registry)
	if err := atomicfile.WriteFile(
		filepath.Join(layout.RegistryHosts, registry, "hosts.toml"),
		mirror,
		0o644,
	); err != nil {
		return err
	}
	for _, err := os.Stat(layout.ContainerdSocket); err != nil && retry.Sleep(ctx, 100*time.Millisecond); {
		_, err = os.Stat(layout.ContainerdSocket)
	}
	done := filepath.Join(layout.Data, "pause-imported")
	if _, err := os.Stat(done); err == nil {
		return nil
	}
	if _, err := s.Reaper.Run(
		ctx,
		nil,
		"ctr",
		"--namespace=k8s.io",
		"--connect-timeout=1m",
		"images",
		"import",
		"--local",
		layout.PauseArchive,
	); err != nil {
		return err
	}
	return atomicfile.WriteFile(done, nil, 0o600)
}
