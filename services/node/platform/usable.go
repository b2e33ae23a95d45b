package platform

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/config"
)

// These limit what a platform can put in the record, the status and the Node.
const (
	maxName     = 63
	maxText     = 512
	maxExternal = 16
	maxServers  = 8
	maxIgnored  = 20
)

var (
	labelValue = regexp.MustCompile(`^([A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?)?$`)
	inDomain   = regexp.MustCompile(`^([^.]+)(\.[^.]+)*\.[a-z][^.]*\.?$`)
	notInName  = regexp.MustCompile(`[^a-z0-9-]+`)
)

// NodeName returns the valid name that is nearest to the platform's, or "" if there is none. The machines of a group
// differ only at the end, as in pool.example.com-2, so a name that is too long ends in a hash of the whole. Only
// NoCloud's is a host's name, whose domain is left out.
func (i Instance) NodeName() string {
	whole := strings.ToLower(strings.TrimSpace(i.Name))
	if i.Platform == config.NoCloud {
		whole = inDomain.ReplaceAllString(whole, "$1")
	}
	name := strings.Trim(notInName.ReplaceAllString(whole, "-"), "-")
	switch {
	case name == "localhost":
		return ""
	case len(name) > maxName:
		sum := sha256.Sum256([]byte(whole))
		return fmt.Sprintf("%s-%x", name[:maxName-9], sum[:4])
	}
	return name
}

func (i Instance) externalFailed() bool {
	return i.ExternalErr != nil && !errors.Is(i.ExternalErr, fs.ErrNotExist)
}

// usable leaves out what would break the node, and says so in Ignored. Network settings that are not valid give way
// to the last ones that were.
func (i Instance) usable(last Instance) Instance {
	var ignored []string
	i.External = slices.Clone(i.External)
	for _, address := range last.External {
		wasInNetwork := i.NetworkUnreadable && slices.Contains(last.Network.Addresses(), address)
		if (wasInNetwork || i.externalFailed()) && !slices.Contains(i.External, address) {
			i.External = append(i.External, address)
		}
	}
	if i.NetworkUnreadable && !reflect.ValueOf(last.Network).IsZero() {
		i.Network = last.Network
	}
	i.NetworkUnreadable, i.ExternalErr = false, nil
	if err := i.Network.Check(); err != nil {
		i.Network = last.Network
		ignored = append(ignored, "its network settings: "+strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	for _, label := range []*string{&i.Region, &i.Zone, &i.Type} {
		if !labelValue.MatchString(*label) {
			ignored = append(ignored, fmt.Sprintf("%.80q, which cannot be the value of a label", *label))
			*label = ""
		}
	}
	for _, text := range []*string{&i.Name, &i.ProviderID} {
		if len(*text) > maxText {
			ignored = append(ignored, fmt.Sprintf("%.80q, which has more than %d characters", *text, maxText))
			*text = ""
		}
	}
	i.External = slices.DeleteFunc(i.External, func(a netip.Addr) bool { return !a.IsGlobalUnicast() })
	i.External = i.External[:min(len(i.External), maxExternal)]
	i.TimeServers = i.TimeServers[:min(len(i.TimeServers), maxServers)]
	i.Ignored = append(ignored, i.Ignored...)
	if more := len(i.Ignored) - (maxIgnored - 1); more > 1 {
		i.Ignored = append(i.Ignored[:maxIgnored-1], fmt.Sprint(more, " more settings"))
	}
	for n, line := range i.Ignored {
		i.Ignored[n] = fmt.Sprintf("%.*s", maxText, line)
	}
	return i
}
