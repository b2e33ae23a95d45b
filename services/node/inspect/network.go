package inspect

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"strconv"

	"github.com/prometheus/procfs"
	"github.com/vishvananda/netlink"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/network/uplink"
)

func linkNames() (map[int]string, []netlink.Link, error) {
	links, err := netlink.LinkList()
	names := map[int]string{}
	for _, link := range links {
		names[link.Attrs().Index] = text(link.Attrs().Name)
	}
	return names, links, err
}

// Links returns the network links, with their addresses.
func Links() (rows []*nodev1.Link, err error) {
	names, links, err1 := linkNames()
	addresses, err2 := netlink.AddrList(nil, netlink.FAMILY_ALL)
	for _, link := range links {
		a := link.Attrs()
		row := &nodev1.Link{
			Name:    names[a.Index],
			Type:    link.Type(),
			State:   a.OperState.String(),
			Mac:     uplink.OwnMAC(link),
			BusPath: uplink.BusPath(link),
			Mtu:     int32(a.MTU),
			Master:  names[a.MasterIndex],
		}
		for _, address := range addresses {
			if address.LinkIndex == a.Index {
				row.Addresses = append(row.Addresses, address.IPNet.String())
			}
		}
		rows = append(rows, row)
	}
	return rows, errors.Join(err1, err2)
}

// Routes returns the main table.
func Routes() (rows []*nodev1.Route, err error) {
	names, _, err1 := linkNames()
	routes, err2 := netlink.RouteList(nil, netlink.FAMILY_ALL)
	for _, r := range routes {
		row := &nodev1.Route{
			To:     r.Dst.String(),
			Link:   names[r.LinkIndex],
			Metric: int64(r.Priority),
			Origin: r.Protocol.String(),
		}
		if r.Gw != nil {
			row.Via = r.Gw.String()
		}
		rows = append(rows, row)
	}
	return rows, errors.Join(err1, err2)
}

// Sockets returns those of TCP and UDP in the machine's own namespace.
func Sockets() (rows []*nodev1.Socket, err error) {
	proc, err1 := procfs.NewDefaultFS()
	processes, err2 := procfs.AllProcs()
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	owners := map[string]string{}
	for _, p := range processes {
		name, _ := p.Comm() // it may have ended
		targets, _ := p.FileDescriptorTargets()
		for _, target := range targets {
			owners[target] = fmt.Sprintf("%s/%d", text(name), p.PID)
		}
	}
	states := map[uint64]string{
		1:  "established",
		2:  "syn-sent",
		3:  "syn-received",
		4:  "fin-wait-1",
		5:  "fin-wait-2",
		6:  "time-wait",
		7:  "unconnected",
		8:  "close-wait",
		9:  "last-ack",
		10: "listening",
		11: "closing",
	}
	add := func(protocol string, sockets procfs.NetIPSocket, failure error) {
		if !errors.Is(failure, fs.ErrNotExist) { // without IPv6
			err = errors.Join(err, failure)
		}
		for _, s := range sockets {
			rows = append(
				rows,
				&nodev1.Socket{
					Protocol: protocol,
					State:    states[s.St],
					Process:  owners[fmt.Sprintf("socket:[%d]", s.Inode)],
					Local: net.JoinHostPort(
						s.LocalAddr.String(),
						strconv.FormatUint(s.LocalPort, 10),
					),
					Remote: net.JoinHostPort(s.RemAddr.String(), strconv.FormatUint(s.RemPort, 10)),
				},
			)
		}
	}
	for _, read := range []func() (procfs.NetTCP, error){proc.NetTCP, proc.NetTCP6} { //nolint:staticcheck // netlink would need two more modules
		sockets, err := read()
		add("tcp", procfs.NetIPSocket(sockets), err)
	}
	for _, read := range []func() (procfs.NetUDP, error){proc.NetUDP, proc.NetUDP6} {
		sockets, err := read()
		add("udp", procfs.NetIPSocket(sockets), err)
	}
	return rows, err
}
