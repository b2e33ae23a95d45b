package platform

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"regexp"
	"strings"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/network/ranges"
)

// AWS is Amazon EC2.
type AWS struct{}

// Platform is for [Provider].
func (AWS) Platform() config.Platform { return config.AWS }

// Detect does not go by a UUID that begins with "ec2", as that of one machine in 4096 does anywhere. Nitro's
// instances, virtual or metal, name Amazon as their vendor. The older ones have a Xen such as "4.11.amazon".
func (AWS) Detect(_ context.Context, m Machine) bool {
	const amazon = "Amazon EC2"
	s := m.SMBIOS
	isXen := s.Vendor == "Xen" && strings.HasSuffix(s.BIOSVersion, ".amazon")
	return s.Vendor == amazon || s.BIOSVendor == amazon || isXen
}

// Describe names the node by the instance's ID. The cloud controller knows an instance by that or by its private DNS
// name, which has dots, and passes to the next machine that gets the address.
func (AWS) Describe(ctx context.Context, m Machine) (Instance, error) {
	session := &awsSession{m: m}
	instance := Instance{Platform: config.AWS, TimeServers: []string{"169.254.169.123"}}
	var mac string
	for _, field := range []struct {
		into      *string
		key, form string
	}{
		{&instance.Name, "instance-id", `i-[0-9a-f]+`},
		{&instance.Type, "instance-type", `[\w.-]+`},
		{&instance.Zone, "placement/availability-zone", `[\w-]+`},
		{&instance.Region, "placement/region", `[\w-]+`}, // a Local Zone's name is more than this and a letter
		{&mac, "mac", `([0-9a-f]{2}:){5}[0-9a-f]{2}`},
	} {
		text, err := session.text(ctx, field.key)
		if err != nil {
			return Instance{}, err
		}
		if !regexp.MustCompile(`^` + field.form + `$`).MatchString(text) {
			return Instance{}, fmt.Errorf("the metadata's %s makes no sense: %.80q", field.key, text)
		}
		*field.into = text
	}
	instance.ProviderID = fmt.Sprintf("aws:///%s/%s", instance.Zone, instance.Name)

	var err error
	if instance.External, err = awsAddresses(ctx, session, "public-ipv4"); err != nil {
		return Instance{}, err
	}
	// This is what DHCPv6 would give; the routes come in routers' advertisements. Further addresses and NICs are
	// left alone, since Amazon's CNI plugin adds those for pods.
	ipv6, err := awsAddresses(ctx, session, "network/interfaces/macs/"+mac+"/ipv6s")
	if err != nil {
		return Instance{}, err
	}
	primary := config.Interface{Match: config.Card{MAC: mac}}
	if len(ipv6) > 0 {
		primary.Addresses = []string{ranges.Single(ipv6[0]).String()}
	}
	// The pattern spares eth0, so that a disk which is moved to another instance can still ask what that one is.
	further := config.Interface{Match: config.Card{Name: "eth[1-9]*"}}
	further.DHCP, further.SLAAC = new(false), new(false)
	instance.Network.Interfaces = []config.Interface{primary, further}
	return instance, nil
}

// awsAddresses reads a key that has one on each line, and is missing if there are none.
func awsAddresses(ctx context.Context, session *awsSession, key string) (all []netip.Addr, err error) {
	text, err := session.text(ctx, key)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for line := range strings.FieldsSeq(text) {
		address, err := netip.ParseAddr(line)
		if err != nil {
			return nil, fmt.Errorf("the metadata's %s makes no sense: %.80q", key, line)
		}
		all = append(all, address)
	}
	return all, nil
}

// UserData is for [Provider].
func (AWS) UserData(ctx context.Context, m Machine) ([]byte, error) {
	session := &awsSession{m: m}
	data, _, err := session.ask(ctx, "user-data")
	if len(data) == 0 {
		return nil, cmp.Or(err, fs.ErrNotExist)
	}
	return data, nil
}

// Duties is for [Provider].
func (AWS) Duties() []Duty {
	return []Duty{{Name: "watch for a Spot interruption", Run: awsAwaitInterruption}}
}
