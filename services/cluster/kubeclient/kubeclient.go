// Package kubeclient makes the few requests that PID 1 has for an apiserver. They are not worth linking client-go into it for.
package kubeclient

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// A Client calls the lead controller's apiserver.
type Client struct {
	base   string
	client *http.Client
}

// New returns a client that is one of Keelson's own users for a day. The caller closes it.
func New(authorities pki.PKI, user string, v membership.View) (*Client, error) {
	if v.Active == "" {
		return nil, errors.New("no apiserver works")
	}
	authority := authorities[pki.Kubernetes]
	leaf, err := authority.Issue(pki.Request{Name: user, Client: true, Lifetime: 24 * time.Hour})
	if err != nil {
		return nil, err
	}
	secure := &tls.Config{
		ServerName:   layout.APIServerAlias,
		RootCAs:      authority.Pool(),
		Certificates: []tls.Certificate{leaf.TLS()},
	}
	return &Client{
		fmt.Sprintf("https://%s:%d", v.Records[v.Active].Address, layout.APIServerPort),
		&http.Client{Timeout: time.Minute, Transport: &http.Transport{TLSClientConfig: secure}},
	}, nil
}

// Close ends its connections.
func (c *Client) Close() { c.client.CloseIdleConnections() }

// call takes an object that is not there for a success.
func (c *Client) call(ctx context.Context, method, path, body string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	// No Secret's content is to come here.
	request.Header.Set("Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1")
	if method == http.MethodGet {
		request.Header.Set("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1")
	}
	if body != "" {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := c.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusMultipleChoices && response.StatusCode != http.StatusNotFound {
		return nil, fmt.Errorf("%s %s: %s: %.500s", method, path, response.Status, answer)
	}
	return answer, err
}

// Delete succeeds if there is no such object.
func (c *Client) Delete(ctx context.Context, path string) error {
	_, err := c.call(ctx, http.MethodDelete, path, "")
	return err
}

// RewriteSecrets changes nothing in each Secret, which has the apiserver store it again unless it is under the newest key.
func (c *Client) RewriteSecrets(ctx context.Context) error {
	for next := ""; ; {
		var page struct {
			Metadata struct{ Continue string }
			Items    []struct {
				Metadata struct{ Namespace, Name string }
			}
		}
		text, err := c.call(ctx, http.MethodGet, "/api/v1/secrets?limit=100&continue="+url.QueryEscape(next), "")
		if err == nil {
			err = json.Unmarshal(text, &page)
		}
		for _, item := range page.Items {
			if err == nil {
				_, err = c.call(
					ctx,
					http.MethodPatch,
					"/api/v1/namespaces/"+item.Metadata.Namespace+"/secrets/"+item.Metadata.Name,
					"{}",
				)
			}
		}
		if next = page.Metadata.Continue; err != nil || next == "" {
			return err
		}
	}
}
