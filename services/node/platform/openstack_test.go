package platform_test

import (
	"errors"
	"io/fs"
	"net/http"
	"net/netip"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/node/platform"
	"github.com/keelson-os/keelson/services/node/platform/platformtest"
)

func openStackExample() platform.Instance {
	return platform.Instance{
		Platform:   config.OpenStack,
		Name:       "node-1",
		ProviderID: "openstack:///" + platformtest.OpenStackID,
		Zone:       "nova",
		Type:       "m1.medium",
	}
}

func TestOpenStacksServiceDescribesAMachineAndItsFloatingAddress(t *testing.T) {
	vm := platformtest.Example([]byte("\x1f\x8b\x00"))
	cloud, want := platformtest.OpenStack(vm), openStackExample()
	m := cloud.Machine(t)
	want.External = []netip.Addr{vm.External}
	expectDescribed(t, m, want)
	expectGivenData(t, platform.OpenStack{}, m, "\x1f\x8b\x00")
	cloud.Float(netip.Addr{})
	expectDescribed(t, m, openStackExample())
	m.SMBIOS = platform.SMBIOS{AssetTag: "OpenTelekomCloud"}
	expectDescribed(t, m, openStackExample())
	expectGivenData(t, platform.OpenStack{}, platformtest.OpenStack(platformtest.Example(nil)).Machine(t), "")
}

func TestOpenStacksLabelsAreThoseOfItsCloudController(t *testing.T) {
	cloud, want := platformtest.OpenStack(platformtest.VM{}), openStackExample()
	cloud.Set("latest/meta-data/instance-type", "2 CPUs, 4 GB")
	cloud.Set("openstack/latest/meta_data.json",
		`{"uuid": "`+platformtest.OpenStackID+`", "name": "node-1", "availability_zone": "(Hall 2: east)"}`)
	cloud.Set("openstack/latest/network_data.json", "null")
	want.Zone, want.Type = "Hall-2-east", ""
	expectDescribed(t, cloud.Machine(t), want)
}

func TestAFailureOfOpenStacksServiceIsNotTakenForNoUserData(t *testing.T) {
	cloud := platformtest.OpenStack(platformtest.Example([]byte("{}")))
	m := cloud.Machine(t)
	expectFailure := func(what string) {
		t.Helper()
		if _, err := (platform.OpenStack{}).UserData(t.Context(), m); err == nil || errors.Is(err, fs.ErrNotExist) {
			t.Errorf("after %q, the error for the user data is %v", what, err)
		}
		if instance, err := (platform.OpenStack{}).Describe(t.Context(), m); err == nil {
			t.Errorf("after %q, the machine is %+v", what, instance)
		}
	}
	for _, status := range []int{http.StatusNotFound, http.StatusTooManyRequests, http.StatusInternalServerError} {
		cloud.Fail(status)
		expectFailure(http.StatusText(status))
	}
	cloud.Fail(0)
	for _, answer := range []string{"", "<html>", "{}"} {
		cloud.Set("openstack/latest/meta_data.json", answer)
		expectFailure(answer)
	}
}

func TestAMachineWithAConfigDriveSendsNoPacket(t *testing.T) {
	want := openStackExample()
	want.Network = staticExample(config.Card{MAC: "52:54:00:4b:00:0a"}, 1500)
	for _, product := range []string{"Super Server", "OpenStack Compute"} {
		for _, userData := range [][]byte{nil, []byte("{}")} {
			m := platformtest.Ironic(platformtest.Example(userData)).Machine(t)
			m.SMBIOS.Product, m.HTTP = product, nil
			expectDescribed(t, m, want)
			expectGivenData(t, platform.OpenStack{}, m, string(userData))
		}
	}
}

func TestBareMetalThatHasLostItsConfigDriveAsksNoService(t *testing.T) {
	m := withCidata()
	if _, err := (platform.OpenStack{}).Describe(t.Context(), m); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the error is %v", err)
	}
	expectGivenData(t, platform.OpenStack{}, m, "")
}
