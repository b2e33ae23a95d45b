package kubeclient

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"k8s.io/apimachinery/pkg/api/resource"
)

const (
	volumesPath = "/api/v1/persistentvolumes"
	claimsPath  = "/api/v1/persistentvolumeclaims"
)

// Metadata is the part of an object's metadata that PID 1 reads.
type Metadata struct {
	Namespace, Name, UID string
	Labels, Annotations  map[string]string
}

// A Claim is the part of a PersistentVolumeClaim that PID 1 reads.
type Claim struct {
	Metadata Metadata
	Spec     struct{ VolumeName string }
}

// A Volume is the part of a PersistentVolume that PID 1 reads.
type Volume struct {
	Metadata Metadata
	Spec     struct {
		Capacity                      struct{ Storage resource.Quantity }
		AccessModes                   []string
		StorageClassName              string
		PersistentVolumeReclaimPolicy string
		ClaimRef                      struct{ Namespace, Name, UID string }
		NodeAffinity                  struct {
			Required struct{ NodeSelectorTerms []nodeSelectorTerm }
		}
	}
}

type nodeSelectorTerm struct {
	MatchExpressions []struct {
		Key, Operator string
		Values        []string
	}
}

// Node returns the one node that a volume is tied to, or "".
func (v Volume) Node() (name string) {
	for _, term := range v.Spec.NodeAffinity.Required.NodeSelectorTerms {
		for _, match := range term.MatchExpressions {
			if match.Key == "kubernetes.io/hostname" && match.Operator == "In" && len(match.Values) == 1 {
				name = match.Values[0]
			}
		}
	}
	return name
}

// Versions are the resource versions at which claims and volumes were listed.
type Versions struct{ claims, volumes string }

// ListStorage visits all claims, and then all volumes. It holds only a page of them at a time.
func (c *Client) ListStorage(ctx context.Context, claim func(Claim), volume func(Volume)) (at Versions, err error) {
	at.claims, err = list(ctx, c, claimsPath, claim)
	if err != nil {
		return Versions{}, err
	}
	at.volumes, err = list(ctx, c, volumesPath, volume)
	return at, err
}

func list[T any](ctx context.Context, c *Client, path string, visit func(T)) (version string, err error) {
	next := ""
	for {
		body, err := c.get(ctx, c.client, path+"?limit=50&continue="+url.QueryEscape(next))
		if err != nil {
			return "", err
		}
		var page struct {
			Metadata struct{ Continue, ResourceVersion string }
			Items    []T
		}
		err = json.NewDecoder(body).Decode(&page)
		body.Close()
		if err != nil {
			return "", fmt.Errorf("GET %s: %w", path, err)
		}
		for _, item := range page.Items {
			visit(item)
		}
		next = page.Metadata.Continue
		if next == "" {
			return page.Metadata.ResourceVersion, nil
		}
	}
}

// get takes nothing but 200 for an answer, so that a failure is never taken for an empty list.
func (c *Client) get(ctx context.Context, client *http.Client, path string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.baseURL+path, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json")
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		answer, _ := io.ReadAll(io.LimitReader(response.Body, 500)) // The status says enough by itself.
		return nil, fmt.Errorf("GET %s: %s: %s", path, response.Status, answer)
	}
	return response.Body, nil
}

// AwaitStorageChange returns once a claim or a volume may have changed since it was listed. An apiserver ends a watch
// within an hour, and that counts as a change.
func (c *Client) AwaitStorageChange(ctx context.Context, since Versions) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ended := make(chan error, 2)
	go func() { ended <- c.awaitEvent(ctx, claimsPath, since.claims) }()
	go func() { ended <- c.awaitEvent(ctx, volumesPath, since.volumes) }()
	return <-ended
}

func (c *Client) awaitEvent(ctx context.Context, path, version string) error {
	patient := &http.Client{Transport: c.client.Transport}
	events, err := c.get(ctx, patient, path+"?watch=true&resourceVersion="+url.QueryEscape(version))
	if err != nil {
		return err
	}
	defer events.Close()
	_, err = io.Copy(io.Discard, io.LimitReader(events, 1))
	return err
}
