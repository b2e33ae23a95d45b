package kubeclient

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
)

// HasNode reports whether a Node exists. It says no only if the apiserver says just that of this very Node.
func (c *Client) HasNode(ctx context.Context, name string) (bool, error) {
	path := "/api/v1/nodes/" + name
	text, err := c.callAs(ctx, http.MethodGet, path, "", "PartialObjectMetadata")
	if err != nil {
		return false, err
	}
	var answer struct {
		Reason   string
		Metadata struct{ Name string }
		Details  struct{ Name string }
	}
	if err := json.Unmarshal(text, &answer); err != nil {
		return false, fmt.Errorf("GET %s: %w", path, err)
	}
	if answer.Metadata.Name != name && (answer.Reason != "NotFound" || answer.Details.Name != name) {
		return false, fmt.Errorf("GET %s: the answer is not about that Node: %.500s", path, message(text))
	}
	return answer.Metadata.Name == name, nil
}
