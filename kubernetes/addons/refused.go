package addons

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// whyNoPods returns the end of a detail about a workload that is waited for: why its pods are refused, or "".
// A failure to find out is not the add-on's.
func (p *pass) whyNoPods(ctx context.Context, o *object) string {
	if !slices.Contains(p.states, kubelink.Addon{Name: p.addon.Name, State: applied}) {
		return "" // only an add-on's first cause is shown
	}
	_, live, err := p.client.find(ctx, o.name)
	if err != nil || live == nil {
		return ""
	}
	var cause string
	switch kindOfObject(live) {
	case "Deployment.apps":
		for _, c := range itemsAt(live, "status", "conditions") {
			if c.text("type") == "ReplicaFailure" && c.text("status") == "True" {
				cause = c.text("message")
			}
		}
	case "DaemonSet.apps", "StatefulSet.apps", "Job.batch": // they have no such condition
		cause = p.client.lastFailedCreate(ctx, live)
	}
	content, err := o.content(p.addon.Name)
	if cause == "" || err != nil {
		return ""
	}
	return fmt.Sprintf(": %.500s", withoutValues(cause, content))
}

// lastFailedCreate returns the message of a workload's newest FailedCreate event, unless it has created a pod since.
func (c client) lastFailedCreate(ctx context.Context, o *unstructured.Unstructured) string {
	events, err := c.objects.Resource(schema.GroupVersionResource{Version: "v1", Resource: "events"}).
		Namespace(o.GetNamespace()).
		List(ctx, metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(o.GetUID())})
	if err != nil {
		return ""
	}
	var message, failedAt, createdAt string // The times are in UTC, and so sort as text.
	for _, item := range events.Items {
		switch event := part(item); event.text("reason") {
		case "SuccessfulCreate":
			createdAt = max(createdAt, event.text("lastTimestamp"))
		case "FailedCreate":
			if at := event.text("lastTimestamp"); at >= failedAt {
				message, failedAt = event.text("message"), at
			}
		}
	}
	if createdAt >= failedAt {
		return ""
	}
	return message
}
