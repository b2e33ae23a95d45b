package policy

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelson-os/keelson/kubernetes/component"
)

// A sandbox is a pod's sandbox on this node that has addresses of its own.
type sandbox struct {
	id string
	// uid, namespace, name and labels are its pod's, as they were when it was made.
	uid, namespace, name string
	labels               map[string]string
	addresses            []corev1.PodIP
}

// A runtime reads the sandboxes from containerd.
type runtime struct {
	conn *grpc.ClientConn
	// known has the addresses of the sandboxes that were there at the last look, by their IDs.
	known map[string][]corev1.PodIP
}

func openRuntime(socket string) (*runtime, error) {
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(16<<20))) // as the kubelet
	return &runtime{conn: conn}, err
}

func (r *runtime) sandboxes(ctx context.Context) (all []sandbox, err error) {
	client := cri.NewRuntimeServiceClient(r.conn)
	listed, err := client.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{})
	if err != nil {
		return nil, fmt.Errorf("list the sandboxes: %w", err)
	}
	known := map[string][]corev1.PodIP{}
	for _, s := range listed.GetItems() {
		addresses, seen := r.known[s.GetId()]
		// One that is not ready may be being made, or may still hold its addresses, or may have given them back.
		ready := s.GetState() == cri.PodSandboxState_SANDBOX_READY
		if !ready || !seen {
			addresses, err = addressesIn(ctx, client, s.GetId())
			if err != nil {
				return nil, err
			}
		}
		if ready {
			known[s.GetId()] = addresses
		}
		if len(addresses) == 0 {
			continue
		}
		pod := s.GetMetadata()
		all = append(all, sandbox{
			id:        s.GetId(),
			uid:       pod.GetUid(),
			namespace: pod.GetNamespace(),
			name:      pod.GetName(),
			labels:    s.GetLabels(),
			addresses: addresses,
		})
	}
	r.known = known
	slices.SortFunc(all, func(a, b sandbox) int { return cmp.Compare(a.id, b.id) })
	return all, nil
}

// addressesIn returns none for a sandbox on the node's network, or one that has been torn down.
func addressesIn(ctx context.Context, client cri.RuntimeServiceClient, id string) (all []corev1.PodIP, err error) {
	reply, err := client.PodSandboxStatus(ctx, &cri.PodSandboxStatusRequest{PodSandboxId: id})
	if status.Code(err) == codes.NotFound {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read the addresses of the sandbox %.12s: %w", id, err)
	}
	network := reply.GetStatus().GetNetwork()
	if network.GetIp() != "" {
		all = append(all, corev1.PodIP{IP: network.GetIp()})
	}
	for _, further := range network.GetAdditionalIps() {
		all = append(all, corev1.PodIP{IP: further.GetIp()})
	}
	return all, nil
}

// addressed returns the pods that have addresses of their own: those of other nodes as the apiserver has them,
// and one for each of this node's sandboxes.
func (c cluster) addressed() (pods []*corev1.Pod) {
	local := map[string]*corev1.Pod{}
	for _, p := range c.pods {
		// A pod that has ended keeps its address in its status, though another may have it by now.
		ended := p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed
		if p.Spec.NodeName == c.node {
			local[component.RuntimeUID(p)] = p
		} else if !p.Spec.HostNetwork && !ended {
			pods = append(pods, p)
		}
	}
	for _, s := range c.sandboxes {
		// The apiserver may not have told of the pod yet, or may have forgotten it.
		p := corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: s.name, Labels: maps.Clone(s.labels)},
			Spec:       corev1.PodSpec{NodeName: c.node},
		}
		if stored := local[s.uid]; stored != nil {
			p = *stored
		}
		p.Status = corev1.PodStatus{PodIPs: s.addresses}
		pods = append(pods, &p)
	}
	return pods
}
