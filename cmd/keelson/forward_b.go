package main

import (
	"context"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/infile"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/localcluster/lifecycle"
	"github.com/keelson-os/keelson/cli/outfile"
	"github.com/keelson-os/keelson/cli/pemfile"
	"github.com/keelson-os/keelson/cli/provision"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/volumes"
)

// These serve the commands whose logic is still in this package.

const (
	pluginTTL        = time.Hour
	localDir         = "local"
	firstController  = provision.FirstController
	isolatedVariable = lifecycle.IsolatedVariable
)

func nodeAt(name, address string) state.Node       { return conn.NodeAt(name, address) }
func readConfig(path string) (*config.File, error) { return infile.Config(path) }
func readSmall(path string) ([]byte, error)        { return infile.Small(path) }
func readPEM(path string) (*pemfile.File, error)   { return infile.PEM(path) }
func inputName(path string) string                 { return infile.Name(path) }
func fromStart(f *os.File) io.Reader               { return infile.FromStart(f) }
func imageKind() outfile.Kind                      { return outfile.DiskImage() }
func updateKind() outfile.Kind                     { return outfile.Update() }
func backupKind() outfile.Kind                     { return outfile.Backup() }

func (c *cli) produce(ctx context.Context, path string, kind outfile.Kind, write func(*os.File) error) error {
	return outfile.Write(ctx, c.ui(), path, kind, write)
}

func (c *cli) writeKubeconfig(ctx context.Context, ttl time.Duration, renewing bool) ([]byte, error) {
	if renewing {
		ttl = 0
	}
	return makeKubeconfig(ctx, c, ttl)
}

func (c *cli) nameClaimsOn(ctx context.Context, node, heading string) {
	volumes.ListAtRisk(ctx, c.conn(), node, heading)
}

func (c *cli) nameClaimsOfReset(ctx context.Context, s *session) {
	volumes.ListAtRiskOfReset(ctx, c.conn(), &conn.Session{Client: s.Client, Node: s.node, LastStatus: s.status})
}

func (r *restore) nameClaims(ctx context.Context, hasCluster, newMachine bool) {
	volumes.ListAtRiskOfRestore(ctx, r.conn(), volumes.Restore{
		Backup: fromStart(r.file), FileKey: r.fileKey, RotationStep: r.Step, HasCluster: hasCluster, NewMachine: newMachine,
	})
}

func (c *cli) give(ctx context.Context, node state.Node, makeSeed func() ([]byte, error)) error {
	return provision.GiveSeed(ctx, c.home, node, makeSeed)
}

func (c *cli) foundingSeed(name, secret string, f *config.File) ([]byte, error) {
	return provision.BootstrapSeed(c.conn(), provision.Bootstrap{Name: name, Secret: secret, Config: f, Owner: c.inherited})
}

func (c *cli) joiningSeed(name, secret string, token *nodev1.CreateTokenResponse, early config.File) ([]byte, error) {
	return provision.JoinSeed(c.home, name, secret, token, early)
}

func (c *cli) local() (*localcluster.Cluster, error) { return lifecycle.Open(c.home) }

func (c *cli) machine(name string) (*localcluster.Cluster, *localcluster.Machine, error) {
	m, err := lifecycle.Machine(c.home, name)
	return nil, m, err
}

// addExamples gives an example to each command that declares none.
func addExamples(root *cobra.Command) {
	for line := range strings.SplitSeq(examples, "\n") {
		if cmd, _, err := root.Find(strings.Fields(line)); err == nil && cmd.Example == "" {
			cmd.Example = "  keelson " + line
		}
	}
}

const examples = `up
up --driver namespaces --workers 1
up --controllers 3 --workers 1 --config cluster.yaml
down --delete
vm list
vm cut worker-1
vm start worker-1
vm console controller-1 -f
vm delete worker-1
init
init --image-key db.key --image-certificate db.pem
media first.img --config cluster.yaml
media first.iso --disk model=Samsung* --disk size=500GB-2TB --enrol
media more.efi --join --roles worker --wipe
media seed.iso --format seed
sign keelson-amd64.update --to signed.update
adopt 192.0.2.10
adopt 192.0.2.10 CODE --config cluster.yaml
adopt 192.0.2.11 CODE --name rack-2 --roles worker
nodes list
nodes roles rack-2 controller worker
nodes remove rack-3
nodes locate 192.0.2.21 192.0.2.22 192.0.2.23
tokens create --uses 20 --ttl 7d --group storage --seed
tokens list
tokens revoke abcd2345
config check cluster.yaml -o json
config get --revision 3
config apply cluster.yaml --dry-run
config apply cluster.yaml --if-revision 4
config history
config rollback --to 2
config schema
context list
context use lab
context delete lab
status -o json
dashboard
services --node worker-1
services -o dot
services restart containerd
logs kubelet --since 10m --severity warn
logs pod/kube-system/cilium-x7k2p -f
boot
profile kubernetes --kind heap
disks
disks adopt bulk --node rack-2 --key recovery.json
disks backup fast cluster.backup
disks wipe sdb --node rack-2
disks repair data --node rack-2
inspect processes
inspect disks
inspect mounts
inspect links --node worker-1
inspect routes
inspect sockets -o json
inspect containers
inspect files /var/log/pods
inspect file /proc/meminfo
capture dns.pcap --port 53 --count 100
debug busybox
debug busybox -- ls /host/var/lib
support --file support.tar.gz
metrics --node worker-1
metrics job
metrics authority
metrics rules
certs list --node worker-1
certs rotate
certs rotate kubernetes --authority intermediate.pem
keys rotate image
keys rotate image --image-key db.key --image-certificate db.pem
keys rotate recovery --key recovery.json
users key
users add ada --role operator --key ada.pem
users list
users revoke ada
login access.json
recover access --key recovery.json --address 192.0.2.10
recover disk --node rack-2 --key recovery.json
recover passphrase token.json --key recovery.json
recover quorum
backup cluster.backup
backups list
backups list --s3 cluster.yaml
backups fetch keelson-abcd2345-20260101T060000Z.backup --to cluster.backup
backups delete keelson-controller-1-upgrade-abcd2345-20260101T060000Z.backup
restore cluster.backup
restore cluster.backup 192.0.2.20 CODE --key recovery.json
logs audit --since 1h
kubeconfig
kubeconfig --ttl 7d
kubectl get pods -A
images import app.tar
images list
images remove example.com/app:1
volumes list
volumes undelete pvc-0b6a41de-7c1f-4f0e-9d55-3a8e2c917b04
volumes undelete pvc-0b6a41de-7c1f-4f0e-9d55-3a8e2c917b04 --as shop/old-data
volumes purge pvc-0b6a41de-7c1f-4f0e-9d55-3a8e2c917b04
upgrade keelson-amd64.update
rollback
reset --node rack-3
reboot --all
shutdown --node worker-1
version`

func (c *cli) onOneNode(ctx context.Context, use func(context.Context, *session) error) error {
	if c.stray.address == "" {
		if _, err := c.target(ctx); err != nil {
			return err
		}
	}
	return c.onNode(ctx, use)
}
