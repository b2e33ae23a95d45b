package provision

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/api/token"
	"github.com/keelson-os/keelson/cli/access"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/wait"
)

const withPasswords = `apiVersion: keelson/v1
kind: Cluster
name: lab
cloudProvider: external
metrics: {token: hunter2-hunter2-hunter2}
backups: {s3: {endpoint: "https://s3.example", bucket: backups, accessKey: hunter2, secretKey: hunter2}}
registries: {r.example: {username: u, password: hunter2, mirrors: ["https://u:hunter2@m.example"]}}
httpProxy: {url: "http://proxy.example:3128", username: u, password: hunter2}
logs: {otlp: "https://logs.example/hunter2"}
kubernetes:
  extraSANs: [api.example]
  files: {tokens.csv: "hunter2,ada,1"}
  extraArgs:
    apiserver: {token-auth-file: /run/keelson/files/tokens.csv}
    kubelet: {node-labels: a=b}
  kubelet: {maxPods: 50, staticPodURL: "https://pods.example/hunter2"}
groups:
  pool: {registries: {r.example: {username: u, password: hunter2}}}
addons: [{name: shop, manifest: "{apiVersion: v1, kind: Secret, metadata: {name: hunter2}}"}]
---
apiVersion: keelson/v1
kind: Node
name: a
logs: {otlp: "https://logs.example/v1/logs", authorization: hunter2}
`

func configFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "cluster.yaml")
	nodetest.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// readUserData also checks the size, which a cloud counts in base64.
func readUserData(t *testing.T, text []byte) seed.Seed {
	t.Helper()
	if size := base64.StdEncoding.EncodedLen(len(text)); size > 16_000 {
		t.Errorf("it has %d bytes in base64", size)
	}
	if text[0] != '{' {
		unpacked, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(text)))
		nodetest.Must(t, err)
		text, err = io.ReadAll(unpacked)
		nodetest.Must(t, err)
	}
	s, err := seed.Parse(text)
	nodetest.Must(t, err)
	return s
}

// withoutCluster returns a fake cluster with a controller that its home does not know.
func withoutCluster(t *testing.T, controller nodetest.Server) (*nodetest.Cluster, conn.Cluster) {
	fake := nodetest.NewCluster(t)
	fake.Add(controller)
	nodetest.Must(t, fake.Home.Forget())
	return fake, fake.Conn()
}

// A firstController keeps the configuration that it is sent.
type firstController struct {
	newController
	got **config.File
}

func (c firstController) ApplyConfig(ctx context.Context, r *nodev1.ApplyConfigRequest) (*nodev1.ConfigChange, error) {
	*c.got, _ = config.Parse("sent", r.GetText()) // The next call reports the error.
	return c.newController.ApplyConfig(ctx, r)
}

func (c firstController) EndContact(context.Context, *nodev1.EndContactRequest) (*nodev1.EndContactResponse, error) {
	c.Record("has an owner")
	return &nodev1.EndContactResponse{}, nil
}

func TestAFirstNodesPasswordsFollowItsUserData(t *testing.T) {
	var sent *config.File
	controller := firstController{newController{Node: nodetest.Controller("a"), revision: 1}, &sent}
	fake, cluster := withoutCluster(t, controller)
	text, err := UserData(t.Context(), cluster, UserDataOptions{ConfigFile: configFile(t, withPasswords)})
	nodetest.Must(t, err)
	s := readUserData(t, text)
	k := s.Cluster.Kubernetes
	if bytes.Contains(text, []byte("hunter2")) || text[0] != '{' || !s.Exposed || s.Name != "" {
		t.Errorf("the user data is %s", text)
	}
	if s.Cluster.CloudProvider != "external" || k.ExtraSANs == nil || k.Kubelet["maxPods"] == nil ||
		k.ExtraArgs.Kubelet["node-labels"] == "" {
		t.Errorf("it lacks what holds no password: %s", text)
	}

	controller.Secret = s.Secret
	nodetest.Must(t, AdoptInstalled(t.Context(), cluster, controller.Address().NodeAPI))
	fake.WantEvents("a: has an owner", "a: lab gets shop on 1")
	want, err := config.Parse("given", []byte(withPasswords))
	nodetest.Must(t, err)
	if got := withDefaults(sent).Documents(); !reflect.DeepEqual(got, withDefaults(want).Documents()) {
		t.Errorf("the cluster got %s", got)
	}
	if left, err := cluster.Home.FirstConfig(); left != nil || err != nil {
		t.Errorf("the home still has the passwords: %v", err)
	}
}

func TestWhoeverReadsAFirstNodesUserDataLaterCannotPoseAsANode(t *testing.T) {
	controller := nodetest.Controller("a")
	_, cluster := withoutCluster(t, controller)
	text, err := UserData(t.Context(), cluster, UserDataOptions{})
	nodetest.Must(t, err)
	controller.Secret = readUserData(t, text).Secret
	if later, _ := cluster.Home.FirstConfig(); later != nil {
		t.Error("a configuration without passwords is to be sent again")
	}
	nodetest.Must(t, AdoptInstalled(t.Context(), cluster, controller.Address().NodeAPI))

	impostor := nodetest.Controller("a")
	impostor.Secret = controller.Secret
	nodetest.NewCluster(t).Add(impostor)
	impostor.Edit(func(s *nodev1.StatusResponse) { s.Authorities = nil }) // like a node that has lost its state
	if s, err := cluster.Dial(t.Context(), impostor.Address()); err == nil {
		s.Close()
		t.Error("the CLI took it for a node")
	}
}

func TestASecondMachineWithAFirstNodesUserDataIsRefusedAtOnce(t *testing.T) {
	first, second := nodetest.Controller("a"), nodetest.Controller("b")
	_, cluster := withoutCluster(t, first)
	text, err := UserData(t.Context(), cluster, UserDataOptions{})
	nodetest.Must(t, err)
	first.Secret = readUserData(t, text).Secret
	second.Secret = first.Secret
	nodetest.Must(t, AdoptInstalled(t.Context(), cluster, first.Address().NodeAPI))
	nodetest.NewCluster(t).Add(second)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	nodetest.WantError(t, AdoptInstalled(ctx, cluster, second.Address().NodeAPI), "of another cluster")
	nodetest.Must(t, ctx.Err())

	second.Edit(func(s *nodev1.StatusResponse) { s.Authorities = nil })
	if isOfAnotherCluster(ctx, cluster.Home, second.Address()) {
		t.Error("a machine that has no identity yet is not waited for")
	}
}

func TestALaterBootstrapImageIsNotSentTheConfigurationOfEarlierUserData(t *testing.T) {
	var sent *config.File
	controller := firstController{newController{Node: nodetest.Controller("a"), revision: 1}, &sent}
	fake, cluster := withoutCluster(t, controller)
	_, err := UserData(t.Context(), cluster, UserDataOptions{ConfigFile: configFile(t, withPasswords)})
	nodetest.Must(t, err)
	_, err = BootstrapSeed(cluster, Bootstrap{Name: "a", Config: &config.File{}})
	nodetest.Must(t, err)
	watch := wait.Watch{Node: controller.Address(), Timeout: time.Second}
	nodetest.Must(t, SendFirstAddons(t.Context(), cluster, watch))
	fake.WantEvents()
}

// setSecrets gives every field of the type Secret a value, also in the structs that pointers and maps lead to.
func setSecrets(v reflect.Value) {
	switch {
	case v.Type() == reflect.TypeFor[config.Secret]():
		v.SetString("hunter2")
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		setSecrets(v.Elem())
	case v.Kind() == reflect.Struct:
		for field, content := range v.Fields() {
			if field.IsExported() {
				setSecrets(content)
			}
		}
	case v.Kind() == reflect.Map && v.Type().Key().Kind() == reflect.String:
		content := reflect.New(v.Type().Elem()).Elem()
		setSecrets(content)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.ValueOf("a").Convert(v.Type().Key()), content)
	}
}

func TestEveryFieldForASecretIsLeftOutOfUserData(t *testing.T) {
	f := &config.File{Nodes: make([]config.Node, 1)}
	setSecrets(reflect.ValueOf(&f.Cluster).Elem())
	setSecrets(reflect.ValueOf(&f.Nodes[0]).Elem())
	if !holdsSecret(f) {
		t.Fatal("no secret was set")
	}
	strip(f)
	if text := fmt.Sprintf("%s", f.Documents()); strings.Contains(text, "hunter2") {
		t.Errorf("it has %s", text)
	}
}

func manyNodes(count int) string {
	text := "{apiVersion: keelson/v1, kind: Cluster}\n"
	for i := range count {
		const format = "---\n{apiVersion: keelson/v1, kind: Node, name: n%d, match: {serial: s%s}}\n"
		text += fmt.Sprintf(format, i, rand.Text())
	}
	return text
}

func TestUserDataIsCompressedOrRefusedWhenItIsLong(t *testing.T) {
	cluster := conn.Cluster{Home: state.Home(t.TempDir())}
	_, err := UserData(t.Context(), cluster, UserDataOptions{ConfigFile: configFile(t, manyNodes(600))})
	nodetest.WantError(t, err, "even when compressed")
	if _, err := cluster.Home.Cluster(); err == nil {
		t.Error("the home awaits a node all the same")
	}
	text, err := UserData(t.Context(), cluster, UserDataOptions{ConfigFile: configFile(t, manyNodes(200))})
	nodetest.Must(t, err)
	if s := readUserData(t, text); text[0] == '{' || len(s.Nodes) != 200 {
		t.Errorf("it begins with %.20s, and has %d nodes", text, len(s.Nodes))
	}
	text, err = UserData(t.Context(), cluster, UserDataOptions{Name: "N7", ConfigFile: configFile(t, manyNodes(600))})
	nodetest.Must(t, err)
	later, err := cluster.Home.FirstConfig()
	nodetest.Must(t, err)
	if s := readUserData(t, text); len(s.Nodes) != 1 || s.Name != "n7" || len(later.Nodes) != 600 {
		t.Errorf("it has %d nodes, and %d follow", len(s.Nodes), len(later.Nodes))
	}
}

// An inviter makes tokens, and has a configuration.
type inviter struct {
	*nodetest.Node
	config string
}

func (c inviter) GetConfig(context.Context, *nodev1.GetConfigRequest) (*nodev1.GetConfigResponse, error) {
	return &nodev1.GetConfigResponse{Revision: 2, Text: c.config}, nil
}

func (c inviter) CreateToken(_ context.Context, r *nodev1.CreateTokenRequest) (*nodev1.CreateTokenResponse, error) {
	c.Record(fmt.Sprintf("a token for %q, watched: %t", r.GetGroup(), r.GetWatched()))
	made := token.Token{ID: "abcd2345", Secret: strings.Repeat("a", 26), Authority: strings.Repeat("0", 64)}
	return &nodev1.CreateTokenResponse{Text: made.Text(), Controllers: []string{"192.0.2.1"}}, nil
}

func (c inviter) RevokeToken(_ context.Context, r *nodev1.RevokeTokenRequest) (*nodev1.RevokeTokenResponse, error) {
	c.Record(fmt.Sprintf("revokes %s, forgets: %t", r.GetId(), r.GetForget()))
	return &nodev1.RevokeTokenResponse{}, nil
}

func TestAGroupsUserDataHoldsOnlyItsTokenAndItsNetwork(t *testing.T) {
	fake := nodetest.NewCluster(t)
	settings := strings.Replace(withPasswords, "pool: {", "pool: {network: {nameservers: [192.0.2.53]}, ", 1)
	fake.Add(inviter{nodetest.Controller("a"), settings})
	o := UserDataOptions{Join: true, Token: access.TokenOptions{Group: "Pool", Uses: 5}}
	o.Controllers = []string{"api.example:7444"}
	_, err := UserData(t.Context(), fake.Conn(), o)
	nodetest.WantError(t, err, "without a port")
	o.Controllers = []string{"api.example"}
	text, err := UserData(t.Context(), fake.Conn(), o)
	nodetest.Must(t, err)
	s := readUserData(t, text)
	if bytes.Contains(text, []byte("hunter2")) || s.ContactSecret() != "" || len(s.Nodes) != 0 ||
		!slices.Equal(s.Controllers, o.Controllers) || len(s.Cluster.Network.Nameservers) != 1 {
		t.Errorf("the user data is %s", text)
	}
	fake.WantEvents(`a: a token for "pool", watched: true`)
}

func TestUserDataForControllersLeavesNoWarningOnceTheyHaveJoined(t *testing.T) {
	fake := nodetest.NewCluster(t)
	fake.Add(inviter{nodetest.Controller("a"), withPasswords})
	o := UserDataOptions{Join: true, Token: access.TokenOptions{Roles: []string{config.Controller}, Uses: 2}}
	_, err := UserData(t.Context(), fake.Conn(), o)
	nodetest.Must(t, err)
	fake.WantEvents(`a: a token for "", watched: false`)
}

func TestOnlyAGroupOfWorkersGetsALastingTokenByDefault(t *testing.T) {
	for _, c := range []struct {
		name, roles string
		ttl         time.Duration
		uses        int32
	}{
		{"", "worker", 365 * 24 * time.Hour, 1_000_000},
		{"rack-2", "worker", 24 * time.Hour, 1},
		{"", "controller", 24 * time.Hour, 1},
		{"", "worker,controller", 24 * time.Hour, 1},
	} {
		o := UserDataOptions{Join: true, Name: c.name, Token: access.TokenOptions{Roles: strings.Split(c.roles, ",")}}
		if ttl, uses := o.DefaultLimits(); ttl != c.ttl || uses != c.uses {
			t.Errorf("%+v gets %s and %d uses", c, ttl, uses)
		}
	}
}

func TestUserDataThatIsTooLongLeavesNoToken(t *testing.T) {
	fake := nodetest.NewCluster(t)
	settings := strings.ReplaceAll(manyNodes(600), "match:", "network: {nameservers: [192.0.2.53]}, match:")
	fake.Add(inviter{nodetest.Controller("a"), settings})
	_, err := UserData(t.Context(), fake.Conn(), UserDataOptions{Join: true, Token: access.TokenOptions{Uses: 1}})
	nodetest.WantError(t, err, "even when compressed")
	fake.WantEvents(`a: a token for "", watched: false`, "a: revokes abcd2345, forgets: true")
}
