package platformtest

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/keelson-os/keelson/services/node/platform"
)

// What [AWS] says of its machine. The ID is the node's name, whatever the VM is called.
const (
	AWSInstanceID = "i-0b22a22eec53b9321"
	AWSRegion     = "eu-west-1"
	AWSZone       = "eu-west-1b"
	AWSType       = "m6i.large"
)

// An AWSStandIn is an On-Demand Instance on Nitro that requires IMDSv2.
type AWSStandIn struct {
	StandIn

	mu sync.Mutex
	// values are keyed by their path under /latest/.
	values map[string]string
	// tokens have the times at which they end.
	tokens map[string]time.Time
	// failure is the status of every answer, or 0.
	failure int
	// ahead is how far the server's clock is ahead of the test's.
	ahead time.Duration
	asked map[string]int
}

// AWS returns EC2.
func AWS(vm VM) *AWSStandIn {
	const domain = AWSRegion + ".compute.internal"
	address, mac := vm.Address.Addr().String(), vm.MAC.String()
	host := "ip-" + strings.ReplaceAll(address, ".", "-")
	nic := "meta-data/network/interfaces/macs/" + mac
	a := &AWSStandIn{
		values: map[string]string{
			"meta-data/instance-id":                 AWSInstanceID,
			"meta-data/instance-type":               AWSType,
			"meta-data/instance-life-cycle":         "on-demand",
			"meta-data/hostname":                    host + "." + domain,
			"meta-data/local-hostname":              host + "." + domain,
			"meta-data/local-ipv4":                  address,
			"meta-data/mac":                         mac,
			"meta-data/placement/availability-zone": AWSZone,
			"meta-data/placement/region":            AWSRegion,
			nic + "/device-number":                  "0",
			nic + "/local-ipv4s":                    address,
		},
		tokens: map[string]time.Time{},
		asked:  map[string]int{},
	}
	if vm.External.IsValid() {
		a.values["meta-data/public-ipv4"] = vm.External.String()
	}
	if vm.UserData != nil {
		a.values["user-data"] = string(vm.UserData)
	}
	a.SMBIOS = platform.SMBIOS{
		Vendor:      "Amazon EC2",
		Product:     AWSType,
		Serial:      "ec2b61d4-0c7e-93a5-48f1-6d20e5a7c3b9",
		UUID:        "ec2b61d4-0c7e-93a5-48f1-6d20e5a7c3b9",
		AssetTag:    "Amazon EC2",
		BIOSVendor:  "Amazon EC2",
		BIOSVersion: "1.0",
	}
	a.Servers = map[string]http.Handler{Metadata: http.HandlerFunc(a.serve)}
	a.DHCP = []dhcpv4.Modifier{
		dhcpv4.WithGeneric(dhcpv4.OptionInterfaceMTU, dhcpv4.Uint16(9001).ToBytes()),
		dhcpv4.WithOption(dhcpv4.OptHostName(host)),
		dhcpv4.WithOption(dhcpv4.OptDomainName(domain)),
		dhcpv4.WithoutOption(dhcpv4.OptionNTPServers),
	}
	return a
}

// Set gives a value to a key under meta-data.
func (a *AWSStandIn) Set(key, value string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.values["meta-data/"+key] = value
}

// MakeSpot makes it a Spot Instance. That has to be done before it boots.
func (a *AWSStandIn) MakeSpot() { a.Set("instance-life-cycle", "spot") }

// Interrupt gives notice that Amazon will "terminate", "stop" or "hibernate" the instance after that long.
func (a *AWSStandIn) Interrupt(action string, after time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	at := a.now().Add(after).Format(time.RFC3339)
	a.values["meta-data/spot/instance-action"] = fmt.Sprintf(`{"action": %q, "time": %q}`, action, at)
}

// Advance moves the server's clock on, so tokens may end.
func (a *AWSStandIn) Advance(by time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.ahead += by
}

// Fail answers all requests with that status, until it is called with 0. With its metadata turned off, an instance
// gets 403.
func (a *AWSStandIn) Fail(status int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.failure = status
}

// Asked returns how many requests have come for a path under /latest/.
func (a *AWSStandIn) Asked(path string) int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.asked[path]
}

func (a *AWSStandIn) now() time.Time { return time.Now().Add(a.ahead).UTC() }

func (a *AWSStandIn) serve(w http.ResponseWriter, r *http.Request) {
	a.mu.Lock()
	status, value := a.answer(r)
	w.Header().Set("Date", a.now().Format(http.TimeFormat))
	a.mu.Unlock()
	w.Header().Set("Server", "EC2ws")
	if status != http.StatusOK {
		http.Error(w, http.StatusText(status), status)
		return
	}
	_, _ = w.Write([]byte(value)) // the client may have gone
}

func (a *AWSStandIn) answer(r *http.Request) (status int, value string) {
	path := strings.TrimPrefix(r.URL.Path, "/latest/")
	a.asked[path]++
	value, exists := a.values[path]
	switch {
	case a.failure != 0:
		return a.failure, ""
	case path == "api/token":
		return a.issueToken(r)
	case !a.now().Before(a.tokens[r.Header.Get("X-aws-ec2-metadata-token")]):
		return http.StatusUnauthorized, ""
	case r.Method != http.MethodGet:
		return http.StatusMethodNotAllowed, ""
	case !exists:
		return http.StatusNotFound, ""
	}
	return http.StatusOK, value
}

func (a *AWSStandIn) issueToken(r *http.Request) (status int, token string) {
	seconds, err := strconv.Atoi(r.Header.Get("X-aws-ec2-metadata-token-ttl-seconds"))
	switch {
	case r.Method != http.MethodPut:
		return http.StatusMethodNotAllowed, ""
	case r.Header.Get("X-Forwarded-For") != "":
		return http.StatusForbidden, ""
	case err != nil || seconds < 1 || seconds > 21600:
		return http.StatusBadRequest, ""
	}
	token = rand.Text()
	a.tokens[token] = a.now().Add(time.Duration(seconds) * time.Second)
	return http.StatusOK, token
}
