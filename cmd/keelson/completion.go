package main

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// examples are shown in the help of the command that each runs.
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

func addExamples(root *cobra.Command) {
	for line := range strings.SplitSeq(examples, "\n") {
		if cmd, _, err := root.Find(strings.Fields(line)); err == nil {
			cmd.Example = strings.TrimPrefix(cmd.Example+"\n  keelson "+line, "\n")
		}
	}
}

// completion runs without the root's preparation, and must not keep a shell waiting.
func (c *cli) completion(
	cmd *cobra.Command,
	names func(context.Context) []string,
) ([]string, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
	defer cancel()
	if c.openHome() != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	var safe []string
	for _, name := range names(ctx) {
		safe = append(safe, safeName(name))
	}
	return safe, cobra.ShellCompDirectiveNoFileComp
}

func (c *cli) completeContexts(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return c.completion(cmd, func(context.Context) []string { return c.top.Contexts() })
}

func (c *cli) completeNodes(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return c.completion(cmd, func(ctx context.Context) (names []string) {
		nodes, _ := c.forCluster().targets(ctx)
		for _, node := range nodes {
			names = append(names, node.Name)
		}
		return names
	})
}

func (c *cli) completeServices(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return c.completion(cmd, func(ctx context.Context) (names []string) {
		rows, _ := c.listServices(ctx)
		for _, row := range rows {
			names = append(names, row.Name)
		}
		return names
	})
}
