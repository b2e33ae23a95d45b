// Package kubeclient makes the few requests that PID 1 has for an apiserver. It exists so that PID 1 need not link
// client-go.
package kubeclient

import (
	"cmp"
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

// A Client calls the apiserver of the active controller.
type Client struct {
	baseURL string
	client  *http.Client
}

// New returns a client that acts as one of Keelson's own users, for up to a day. The caller must close it.
func New(cas pki.PKI, user string, v membership.View) (*Client, error) {
	if v.Active == "" {
		return nil, errors.New("no apiserver works")
	}
	ca := cas[pki.Kubernetes]
	certificate, err := ca.Issue(pki.Request{Name: user, Client: true, Lifetime: 24 * time.Hour})
	if err != nil {
		return nil, err
	}
	secure := &tls.Config{
		ServerName:   layout.APIServerAlias,
		RootCAs:      ca.Pool(),
		Certificates: []tls.Certificate{certificate.TLS()},
	}
	return &Client{
		baseURL: fmt.Sprintf("https://%s:%d", v.Records[v.Active].Address, layout.APIServerPort),
		client:  &http.Client{Timeout: time.Minute, Transport: &http.Transport{TLSClientConfig: secure}},
	}, nil
}

// Close ends the client's connections.
func (c *Client) Close() { c.client.CloseIdleConnections() }

// call returns the body of the response. "Not found" counts as a success, since the object may just have been deleted.
func (c *Client) call(ctx context.Context, method, path, body string) ([]byte, error) {
	// It asks only for metadata, so that no Secret's content comes into this process.
	kind := "PartialObjectMetadata"
	if method == http.MethodGet {
		kind = "PartialObjectMetadataList"
	}
	return c.callAs(ctx, method, path, body, kind)
}

func (c *Client) callAs(ctx context.Context, method, path, body, kind string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.baseURL+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json;as="+kind+";g=meta.k8s.io;v=v1")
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
		return nil, fmt.Errorf("%s %s: %s: %.500s", method, path, response.Status, message(answer))
	}
	return answer, err
}

// message returns the message of a Status, or else the whole answer, on one line.
func message(answer []byte) string {
	var status struct{ Message string }
	_ = json.Unmarshal(answer, &status) // it may be plain text
	return strings.Join(strings.Fields(cmp.Or(status.Message, string(answer))), " ")
}

// Delete deletes the object at a path of the API. It succeeds if there is no such object.
func (c *Client) Delete(ctx context.Context, path string) error {
	_, err := c.call(ctx, http.MethodDelete, path, "")
	return err
}

// RewriteSecrets sends an empty patch to every Secret. The apiserver then stores it again, unless it is already
// encrypted with the newest key.
func (c *Client) RewriteSecrets(ctx context.Context) error {
	next := ""
	for {
		page, err := c.listSecrets(ctx, next)
		if err != nil {
			return err
		}
		for _, secret := range page.Items {
			path := "/api/v1/namespaces/" + secret.Metadata.Namespace + "/secrets/" + secret.Metadata.Name
			if _, err := c.call(ctx, http.MethodPatch, path, "{}"); err != nil {
				return err
			}
		}
		next = page.Metadata.Continue
		if next == "" {
			return nil
		}
	}
}

// A listPage is one page of a list of objects.
type listPage struct {
	Metadata struct{ Continue string }
	Items    []struct {
		Metadata struct{ Namespace, Name string }
	}
}

func (c *Client) listSecrets(ctx context.Context, next string) (listPage, error) {
	text, err := c.call(ctx, http.MethodGet, "/api/v1/secrets?limit=100&continue="+url.QueryEscape(next), "")
	if err != nil {
		return listPage{}, err
	}
	var page listPage
	err = json.Unmarshal(text, &page)
	return page, err
}
