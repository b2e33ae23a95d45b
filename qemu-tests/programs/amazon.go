package programs

import (
	"encoding/base64"
	"encoding/json"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/node/platform/platformtest"
)

// AmazonMock returns [platformtest.AWS] with Amazon's own mock for its server, which gives the same values and requires
// IMDSv2. The mock listens on loopback until the test ends. An interrupted machine is a Spot Instance that has notice.
func AmazonMock(t testing.TB, vm platformtest.VM, interrupted bool) platformtest.StandIn {
	t.Helper()
	const name = "ec2-metadata-mock"
	program := rig.Out("cache/programs/" + name)
	amazonMock.run(t, "build", "-ldflags=-s -w", "-o", program, "github.com/aws/amazon-ec2-metadata-mock/cmd/"+name)

	free := rig.Must[net.Listener](t)(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	free.Close()
	address := &url.URL{Scheme: "http", Host: free.Addr().String()}
	settings := rig.File(t, "mock.json", amazonSettings(t, vm, interrupted))
	cmd := exec.CommandContext(t.Context(), program,
		"--imdsv2", "--hostname", address.Hostname(), "--port", address.Port(), "--config-file", settings)
	log := rig.Must[*os.File](t)(os.Create(rig.File(t, "mock.log", "")))
	defer log.Close()
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{}, log, log // it would take settings from the environment
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Wait() // the end of the test has killed it
		if said := read(t, log.Name()); t.Failed() {
			t.Logf("Amazon's mock last said:\n%s", said[max(len(said)-2000, 0):])
		}
	})
	graphtest.Eventually(t, time.Minute, func() error {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address.Host)
		if err != nil {
			return err
		}
		return conn.Close()
	})

	cloud := platformtest.AWS(vm).StandIn
	cloud.Servers = map[string]http.Handler{platformtest.Metadata: oneAtATime(address)}
	return cloud
}

// oneAtATime passes requests on to the mock, which builds its answers in global variables.
func oneAtATime(to *url.URL) http.Handler {
	proxy := &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(to) },
		Transport: &http.Transport{},
	}
	var turn sync.Mutex
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		turn.Lock()
		defer turn.Unlock()
		proxy.ServeHTTP(w, r)
	})
}

func amazonSettings(t testing.TB, vm platformtest.VM, interrupted bool) string {
	t.Helper()
	external, _ := vm.External.MarshalText() // empty if there is none
	values := map[string]string{
		"instance-id":                 platformtest.AWSInstanceID,
		"instance-type":               platformtest.AWSType,
		"placement-availability-zone": platformtest.AWSZone,
		"placement-region":            platformtest.AWSRegion,
		"mac":                         vm.MAC.String(),
		"local-ipv4":                  vm.Address.Addr().String(),
		"public-ipv4":                 string(external),
		"mac-ipv6-associations":       "",
	}
	if interrupted {
		values["instance-life-cycle"] = "spot" // the mock has a notice for whoever asks
	}
	type section struct {
		Values map[string]string `json:"values"`
	}
	return string(rig.Must[[]byte](t)(json.Marshal(map[string]section{
		"metadata": {values},
		"userdata": {map[string]string{"userdata": base64.StdEncoding.EncodeToString(vm.UserData)}},
	})))
}
