package containerd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/distribution/reference"
	"github.com/opencontainers/runtime-spec/specs-go"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelson-os/keelson/base/layout"
)

// debugLabel holds the boot in which a container was made.
const debugLabel = "io.keelson.debug"

// A Session is a privileged container in the machine's own namespaces.
type Session struct {
	Image string
	// Command takes the place of the image's own, unless it is empty.
	Command  []string
	Terminal bool
	BootID   string

	Input          io.Reader
	Output, Errors io.Writer
	// Sizes are the terminal's columns and rows.
	Sizes <-chan [2]uint32
}

// Debug runs a session, and returns its exit status. When ctx ends the container is killed. Either way, nothing of it
// is left.
func (s Socket) Debug(ctx context.Context, session Session) (uint32, error) {
	client, err := s.dial()
	if err != nil {
		return 0, err
	}
	defer client.Close()
	image, err := s.fetch(ctx, client, session.Image)
	if err != nil {
		return 0, err
	}
	removeLeftovers(ctx, client, session.BootID)
	id := "debug-" + strings.ToLower(rand.Text()[:12])
	container, err := client.NewContainer(
		ctx,
		id,
		containerd.WithContainerLabels(map[string]string{debugLabel: session.BootID}),
		containerd.WithNewSnapshot(id, image),
		containerd.WithNewSpec(session.spec(id, image)...),
	)
	if err != nil {
		return 0, err
	}
	defer remove(ctx, container)
	return session.run(ctx, container)
}

// removeLeftovers removes the containers of sessions that a power cut has ended. The next session finds any that
// it misses.
func removeLeftovers(ctx context.Context, client *containerd.Client, bootID string) {
	left, _ := client.Containers(ctx, fmt.Sprintf("labels.%q,labels.%[1]q!=%q", debugLabel, bootID))
	for _, container := range left {
		remove(ctx, container)
	}
}

// fetch pulls through CRI, which knows the mirrors and credentials.
func (s Socket) fetch(ctx context.Context, client *containerd.Client, name string) (containerd.Image, error) {
	parsed, err := reference.ParseDockerRef(name)
	if err != nil {
		return nil, fmt.Errorf("%q is not an image's name: %w", name, err)
	}
	if image, err := client.GetImage(ctx, parsed.String()); err == nil {
		return image, nil
	}
	conn, err := s.CRI()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	request := &cri.PullImageRequest{Image: &cri.ImageSpec{Image: parsed.String()}}
	if _, err := cri.NewImageServiceClient(conn).PullImage(ctx, request); err != nil {
		return nil, fmt.Errorf(`pull %s, or load it with "keelson images import": %w`, parsed, err)
	}
	return client.GetImage(ctx, parsed.String())
}

func (s Session) spec(id string, image containerd.Image) []oci.SpecOpts {
	options := []oci.SpecOpts{
		oci.WithImageConfig(image),
		oci.WithUIDGID(0, 0),
		oci.WithPrivileged,
		oci.WithAllDevicesAllowed,
		oci.WithHostDevices,
		oci.WithHostHostsFile,
		oci.WithHostResolvconf,
		oci.WithCgroup(layout.SystemCgroup + "/" + id),
		withHostMounts,
		oci.WithHostNamespace(specs.PIDNamespace),
		oci.WithHostNamespace(specs.NetworkNamespace),
		oci.WithHostNamespace(specs.IPCNamespace),
		oci.WithHostNamespace(specs.UTSNamespace),
	}
	if len(s.Command) > 0 {
		options = append(options, oci.WithProcessArgs(s.Command...))
	}
	if s.Terminal {
		options = append(options, oci.WithTTY)
	}
	return options
}

// withHostMounts shows the node's filesystems under /host, also those that are mounted later.
func withHostMounts(_ context.Context, _ oci.Client, _ *containers.Container, spec *specs.Spec) error {
	spec.Linux.RootfsPropagation = "rslave"
	host := specs.Mount{Type: "bind", Source: "/", Destination: "/host", Options: []string{"rbind", "rslave"}}
	spec.Mounts = append(spec.Mounts, host)
	return nil
}

// An endingReader closes a channel when its input has ended.
type endingReader struct {
	io.Reader
	ended chan struct{}
}

func (e endingReader) Read(p []byte) (int, error) {
	n, err := e.Reader.Read(p)
	if err != nil {
		close(e.ended) // nothing reads on after an error
	}
	return n, err
}

func (s Session) run(ctx context.Context, container containerd.Container) (uint32, error) {
	input := endingReader{s.Input, make(chan struct{})}
	streams := []cio.Opt{cio.WithStreams(input, s.Output, s.Errors), cio.WithFIFODir(layout.DebugPipes)}
	if s.Terminal {
		streams = append(streams, cio.WithTerminal)
	}
	task, err := container.NewTask(ctx, cio.NewCreator(streams...))
	if err != nil {
		return 0, err
	}
	defer task.IO().Close()
	defer context.AfterFunc(ctx, task.IO().Cancel)()
	exited, err := task.Wait(ctx)
	if err != nil {
		return 0, err
	}
	if err := task.Start(ctx); err != nil {
		return 0, err
	}
	// The errors of these calls are ignored, since the task may just have exited.
	inputEnded := input.ended
	for {
		select {
		case size := <-s.Sizes:
			_ = task.Resize(ctx, size[0], size[1])
		case <-inputEnded:
			inputEnded = nil
			_ = task.CloseIO(ctx, containerd.WithStdinCloser)
		case status := <-exited:
			failure := status.Error()
			if failure == nil {
				// Processes that it left running hold its output open. The shim misses those if the exit comes before
				// Start has returned.
				_ = task.Kill(ctx, syscall.SIGKILL, containerd.WithKillAll)
				task.IO().Wait()
			}
			return status.ExitCode(), errors.Join(ctx.Err(), failure)
		}
	}
}

// remove does what it can. What is left goes in the next boot.
func remove(ctx context.Context, container containerd.Container) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	if task, err := container.Task(ctx, nil); err == nil {
		_, _ = task.Delete(ctx, containerd.WithProcessKill)
	}
	_ = container.Delete(ctx, containerd.WithSnapshotCleanup)
}
