package shutdown

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelson-os/keelson/base/retry"
)

// handler is Kubernetes' LifecycleHandler, whose package is too large for PID 1.
type handler struct {
	Exec    *struct{ Command []string }
	Sleep   *struct{ Seconds int }
	HTTPGet *httpGet
}

type httpGet struct {
	Scheme, Host, Path string
	Port               json.RawMessage // a number or a name
	HTTPHeaders        []struct{ Name, Value string }
}

// preStop runs the hook that the kubelet noted on the container, if any.
func preStop(ctx context.Context, client cri.RuntimeServiceClient, c *cri.Container, address string) error {
	var h handler
	annotations := c.GetAnnotations()
	if err := json.Unmarshal([]byte(cmp.Or(annotations[preStopAnnotation], "{}")), &h); err != nil {
		return err
	}
	switch {
	case h.Exec != nil:
		_, err := client.ExecSync(ctx, &cri.ExecSyncRequest{ContainerId: c.GetId(), Cmd: h.Exec.Command})
		return err
	case h.Sleep != nil:
		retry.Sleep(ctx, time.Duration(h.Sleep.Seconds)*time.Second)
	case h.HTTPGet != nil:
		return h.HTTPGet.call(ctx, cmp.Or(h.HTTPGet.Host, address, "127.0.0.1"), annotations[portsAnnotation])
	}
	return nil
}

func (g httpGet) call(ctx context.Context, host, declaredPorts string) error {
	port := strings.Trim(string(g.Port), `"`)
	var ports []struct {
		Name          string
		ContainerPort int
	}
	if err := json.Unmarshal([]byte(cmp.Or(declaredPorts, "[]")), &ports); err != nil {
		return err
	}
	for _, p := range ports {
		if p.Name == port {
			port = strconv.Itoa(p.ContainerPort)
		}
	}
	scheme := strings.ToLower(cmp.Or(g.Scheme, "http"))
	url := fmt.Sprintf("%s://%s/%s", scheme, net.JoinHostPort(host, port), strings.TrimPrefix(g.Path, "/"))
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	for _, header := range g.HTTPHeaders {
		request.Header.Add(header.Name, header.Value)
	}
	request.Host = request.Header.Get("Host")
	// Like the kubelet, take any certificate: a pod's is rarely for its address.
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}
