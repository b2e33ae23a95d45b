package provision

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/cli/access"
	"github.com/keelson-os/keelson/cli/addonsource"
	"github.com/keelson-os/keelson/cli/configchange"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/state"
)

// MaxUserData is the size of user data in bytes. In base64 it is then within 16 KB, which is the limit on AWS.
const MaxUserData = 12_000

// UserDataOptions are the flags of "keelson user-data".
type UserDataOptions struct {
	// Name is the node's. If it is empty, the platform names each machine.
	Name string
	// ConfigFile is the path of a new cluster's configuration. It may be empty.
	ConfigFile string
	// Join has machines join the home's cluster, with a new Token. Otherwise one machine bootstraps a cluster.
	Join  bool
	Token access.TokenOptions
	// Controllers, if there are any, take the place of the addresses that the cluster gives.
	Controllers []string
}

// AddsControllers reports whether machines may join as controllers.
func (o UserDataOptions) AddsControllers() bool {
	roles, _ := config.ParseRoles(o.Token.Roles) // The cluster reports a mistake.
	return o.Join && slices.Contains(roles, config.Controller)
}

// DefaultLimits returns the token's lifetime and uses for an owner who gives none. Only a group of workers gets the
// most that a token can have, since an autoscaler takes a use for every machine that it ever starts.
func (o UserDataOptions) DefaultLimits() (ttl time.Duration, uses int32) {
	const day = 24 * time.Hour
	if o.AddsControllers() || o.Name != "" {
		return day, 1
	}
	return 365 * day, 1_000_000
}

// UserData returns an exposed seed as text, for a cloud or a hypervisor to give to machines.
func UserData(ctx context.Context, cluster conn.Cluster, o UserDataOptions) ([]byte, error) {
	o.Name, o.Token.Group = strings.ToLower(o.Name), strings.ToLower(o.Token.Group)
	if o.Name != "" {
		if err := config.CheckName(o.Name); err != nil {
			return nil, err
		}
	}
	if o.Join {
		return o.forGroup(ctx, cluster)
	}
	return o.forFirstNode(ctx, cluster)
}

// forFirstNode saves the seed's secret in the home, as a bootstrap image does.
func (o UserDataOptions) forFirstNode(ctx context.Context, cluster conn.Cluster) ([]byte, error) {
	settings, err := addonsource.Load(ctx, addonsource.Options{Path: o.ConfigFile, UI: cluster.UI})
	if err != nil {
		return nil, err
	}
	unlock, err := cluster.Home.Lock()
	if err != nil {
		return nil, err
	}
	defer unlock()
	known, err := withoutNodes(cluster.Home, "add to it with --join, or use another --context")
	if err != nil {
		return nil, err
	}
	known.Secret, known.SecretExposed = cmp.Or(known.Secret, rand.Text()), true
	text, err := BootstrapSeed(cluster, Bootstrap{Name: o.Name, Secret: known.Secret, Config: settings, Exposed: true})
	if err != nil {
		return nil, err
	}
	return text, cluster.Home.Save(known)
}

// forGroup leaves no valid token behind if it fails.
func (o UserDataOptions) forGroup(ctx context.Context, cluster conn.Cluster) ([]byte, error) {
	if err := seed.CheckControllers(o.Controllers); err != nil {
		return nil, fmt.Errorf("--controller: %w", err)
	}
	inForce, err := configchange.GetSettings(ctx, cluster)
	if err != nil {
		return nil, err
	}
	settings, err := configchange.Parse(inForce)
	if err != nil {
		return nil, err
	}
	owner, err := cluster.Home.Inviter()
	if err != nil {
		return nil, err
	}
	// Controllers are counted and started by hand, so their token is meant to be used up.
	o.Token.Watched = o.Token.Uses > 1 && !o.AddsControllers()
	token, err := access.CreateToken(ctx, cluster, o.Token)
	if err != nil {
		return nil, err
	}
	if len(o.Controllers) > 0 {
		token.Controllers = o.Controllers
	}
	text, err := userData(joinSeed(owner, o.Name, "", token, o.earlySettings(settings)))
	if err != nil {
		undoErr := access.RevokeToken(ctx, cluster, token.GetText(), true)
		return nil, errors.Join(err, undoErr)
	}
	return text, nil
}

// earlySettings returns the network settings that a machine may need to reach the cluster. It leaves out the Node
// documents that add nothing to the group's, and with a name all others.
func (o UserDataOptions) earlySettings(settings *config.File) config.File {
	needed := &config.File{Cluster: settings.Cluster}
	for _, n := range settings.Nodes {
		differs := !reflect.ValueOf(n.Network).IsZero() || n.Group != "" && n.Group != o.Token.Group
		if differs && (o.Name == "" || o.Name == n.Name) {
			needed.Nodes = append(needed.Nodes, n)
		}
	}
	return networkSettings(needed, o.Token.Group)
}

// userData returns a seed as one line of JSON or, if that is too long, of the JSON's gzip in base64. Some clouds' tools
// take only text.
func userData(s seed.Seed) ([]byte, error) {
	plain, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	if len(plain) < MaxUserData {
		return append(plain, '\n'), nil
	}
	var packed bytes.Buffer
	writer, err := gzip.NewWriterLevel(&packed, gzip.BestCompression)
	if err != nil {
		return nil, err
	}
	if _, err := writer.Write(plain); err != nil {
		return nil, err
	}
	if err := writer.Close(); err != nil {
		return nil, err
	}
	text := append(base64.StdEncoding.AppendEncode(nil, packed.Bytes()), '\n')
	if len(text) > MaxUserData {
		return nil, fmt.Errorf("the user data would have %d bytes even when compressed, and may have %d; "+
			"shorten the configuration, or pass --name, which leaves out other nodes' Node documents",
			len(text), MaxUserData)
	}
	return text, nil
}

// endContact tells a first node that it has an owner. Connecting has pinned its CAs by then.
func endContact(ctx context.Context, cluster conn.Cluster, node state.Node) error {
	s, err := cluster.Dial(ctx, node)
	if err != nil {
		return err
	}
	defer s.Close()
	ctx, cancel := context.WithTimeout(ctx, conn.CallTimeout)
	defer cancel()
	_, err = s.EndContact(ctx, &nodev1.EndContactRequest{})
	if status.Code(err) == codes.Unimplemented { // The first release knows no exposed seed.
		return nil
	}
	return err
}
