// Csi is a CSI driver whose volumes must be attached. It is its own registrar and attacher.
// A volume is a tmpfs with one file, "attachment", which names the VolumeAttachment that the kubelet waited for.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

const (
	name    = "csi.keelson.test"
	socket  = "/var/lib/kubelet/plugins_registry/" + name + ".sock"
	account = "/var/run/secrets/kubernetes.io/serviceaccount/"
)

type driver struct {
	registration.UnimplementedRegistrationServer
	csi.UnimplementedNodeServer
}

func (driver) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{
		Type:              registration.CSIPlugin,
		Name:              name,
		Endpoint:          socket,
		SupportedVersions: []string{"1.0.0"},
	}, nil
}

func (driver) NotifyRegistrationStatus(
	_ context.Context,
	s *registration.RegistrationStatus,
) (*registration.RegistrationStatusResponse, error) {
	log.Print(s)
	return &registration.RegistrationStatusResponse{}, nil
}

func (driver) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: "only"}, nil
}

func (driver) NodeGetCapabilities(
	context.Context,
	*csi.NodeGetCapabilitiesRequest,
) (*csi.NodeGetCapabilitiesResponse, error) {
	return &csi.NodeGetCapabilitiesResponse{}, nil
}

func (driver) NodePublishVolume(
	_ context.Context,
	r *csi.NodePublishVolumeRequest,
) (*csi.NodePublishVolumeResponse, error) {
	attachment := r.GetPublishContext()["attachment"]
	if attachment == "" {
		return nil, errors.New("the volume is not attached")
	}
	if err := errors.Join(
		os.MkdirAll(r.GetTargetPath(), 0o755),
		syscall.Mount("tmpfs", r.GetTargetPath(), "tmpfs", 0, ""),
	); err != nil {
		return nil, err
	}
	return &csi.NodePublishVolumeResponse{}, os.WriteFile(r.GetTargetPath()+"/attachment", []byte(attachment), 0o644)
}

func (driver) NodeUnpublishVolume(
	_ context.Context,
	r *csi.NodeUnpublishVolumeRequest,
) (*csi.NodeUnpublishVolumeResponse, error) {
	for syscall.Unmount(r.GetTargetPath(), 0) == nil {
	}
	return &csi.NodeUnpublishVolumeResponse{}, os.RemoveAll(r.GetTargetPath())
}

type attachments struct {
	Items []struct {
		Metadata struct{ Name string }
		Status   struct{ Attached bool }
	}
}

func call(client *http.Client, method, path, body string) (list attachments, err error) {
	token, err1 := os.ReadFile(account + "token")
	request, err2 := http.NewRequest(method,
		"https://"+os.Getenv("KUBERNETES_SERVICE_HOST")+"/apis/storage.k8s.io/v1/volumeattachments"+path,
		strings.NewReader(body))
	if err := errors.Join(err1, err2); err != nil {
		return list, err
	}
	request.Header = http.Header{
		"Authorization": {"Bearer " + string(token)},
		"Content-Type":  {"application/merge-patch+json"},
	}
	response, err := client.Do(request)
	if err != nil {
		return list, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return list, errors.New(response.Status)
	}
	return list, json.NewDecoder(response.Body).Decode(&list)
}

func attach() {
	ca, _ := os.ReadFile(account + "ca.crt")
	cas := x509.NewCertPool()
	cas.AppendCertsFromPEM(ca)
	client := &http.Client{
		Timeout:   time.Minute,
		Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: cas}},
	}
	for range time.Tick(2 * time.Second) {
		list, err := call(client, http.MethodGet, "", "")
		for _, a := range list.Items {
			if !a.Status.Attached {
				_, err = call(client, http.MethodPatch, "/"+a.Metadata.Name+"/status",
					fmt.Sprintf(`{"status":{"attached":true,"attachmentMetadata":{"attachment":%q}}}`, a.Metadata.Name))
			}
		}
		if err != nil {
			log.Print(err)
		}
	}
}

func main() {
	go attach()
	_ = os.Remove(socket)
	listener, err := net.Listen("unix", socket)
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer()
	registration.RegisterRegistrationServer(server, driver{})
	csi.RegisterNodeServer(server, driver{})
	log.Fatal(server.Serve(listener))
}
