// Package metadataguard keeps pods from a cloud's metadata service, which hands the machine's user data and
// credentials to whoever asks.
//
// It refuses all that the machine would forward there, so it needs to know nothing of the pods' addresses or of their
// CNI plugin. The machine's own connections are not forwarded, and pass.
//
// Two processes write its rules. One loads [Rules], and the other [Admit]. Neither undoes the other's.
package metadataguard

import (
	"fmt"

	"github.com/keelson-os/keelson/base/layout"
)

// The addresses are those of all clouds' metadata services, and Azure's wire server.
const (
	addresses4 = "{ 169.254.169.254, 168.63.129.16 }"
	addresses6 = "{ fd00:ec2::254, fd20:ce::254, fe80::a9fe:a9fe }"
)

// table makes what both scripts refer to, unless it exists.
const table = `
add table inet keelson-metadata
add chain inet keelson-metadata admitted
`

// rules come after the translation of Services, and before the chains of CNI plugins.
//
// GCP's and Azure's name servers have the same addresses. Health checks come from them too, and get their replies. So
// that no pod can pass its own packets off as replies, only the machine's NICs can begin a connection from there.
const rules = table + `
add chain inet keelson-metadata asking
flush chain inet keelson-metadata asking
add chain inet keelson-metadata forward { type filter hook forward priority filter - 10; }
flush chain inet keelson-metadata forward
table inet keelson-metadata {
chain asking {
ct direction reply accept
meta l4proto { tcp, udp } th dport 53 accept
jump admitted
meta l4proto tcp reject with tcp reset
drop
}
chain forward {
ip saddr ` + addresses4 + ` iifgroup != %[1]d ct direction original drop
ip6 saddr ` + addresses6 + ` iifgroup != %[1]d ct direction original drop
ip daddr ` + addresses4 + ` jump asking
ip6 daddr ` + addresses6 + ` jump asking
}
}
`

// Rules returns a script for nft that puts the guard up, or takes it down.
func Rules(guarded bool) string {
	if !guarded {
		return table + "delete table inet keelson-metadata\n"
	}
	return fmt.Sprintf(rules, layout.UplinkGroup)
}
