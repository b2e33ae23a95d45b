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

// linkNames returns the links, and their names by index.
func linkNames() (map[int]string, []netlink.Link, error) {
	links, err := netlink.LinkList()
	names := map[int]string{}
	for _, link := range links {
		names[link.Attrs().Index] = validText(link.Attrs().Name)
	}
	return names, links, err
}

// Links returns the network links, with their addresses.
func Links() (rows []*nodev1.Link, err error) {
	names, links, linksErr := linkNames()
	addresses, addressesErr := netlink.AddrList(nil, netlink.FAMILY_ALL)
	for _, link := range links {
		a := link.Attrs()
		row := &nodev1.Link{
			Name:    names[a.Index],
			Type:    link.Type(),
			State:   a.OperState.String(),
			Mac:     uplink.OwnMAC(link),
			BusPath: uplink.BusPath(link),
			Driver:  validText(uplink.Driver(link)),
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
	return rows, errors.Join(linksErr, addressesErr)
}

// Routes returns the routes of the main table.
func Routes() (rows []*nodev1.Route, err error) {
	names, _, linksErr := linkNames()
	routes, routesErr := netlink.RouteList(nil, netlink.FAMILY_ALL)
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
	return rows, errors.Join(linksErr, routesErr)
}

// Sockets returns the TCP and UDP sockets in the machine's own network namespace.
func Sockets() ([]*nodev1.Socket, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil, err
	}
	return socketsIn(proc)
}

func socketsIn(proc procfs.FS) ([]*nodev1.Socket, error) {
	owners, err := descriptorOwners(proc)
	if err != nil {
		return nil, err
	}
	var rows []*nodev1.Socket
	var errs []error
	add := func(protocol string, sockets procfs.NetIPSocket, err error) {
		if !errors.Is(err, fs.ErrNotExist) { // a machine without IPv6 has no such tables
			errs = append(errs, err)
		}
		for _, s := range sockets {
			rows = append(rows, &nodev1.Socket{
				Protocol: protocol,
				State:    socketState(s.St),
				Process:  owners[fmt.Sprintf("socket:[%d]", s.Inode)],
				Local:    net.JoinHostPort(s.LocalAddr.String(), strconv.FormatUint(s.LocalPort, 10)),
				Remote:   net.JoinHostPort(s.RemAddr.String(), strconv.FormatUint(s.RemPort, 10)),
			})
		}
	}
	//nolint:staticcheck // asking through netlink would need two more modules
	for _, read := range []func() (procfs.NetTCP, error){proc.NetTCP, proc.NetTCP6} {
		sockets, err := read()
		add("tcp", procfs.NetIPSocket(sockets), err)
	}
	for _, read := range []func() (procfs.NetUDP, error){proc.NetUDP, proc.NetUDP6} {
		sockets, err := read()
		add("udp", procfs.NetIPSocket(sockets), err)
	}
	return rows, errors.Join(errs...)
}

// descriptorOwners returns "NAME/PID" of a process for each thing that one has open, such as "socket:[INODE]".
func descriptorOwners(proc procfs.FS) (map[string]string, error) {
	processes, err := proc.AllProcs()
	if err != nil {
		return nil, err
	}
	owners := map[string]string{}
	for _, p := range processes {
		name, _ := p.Comm() // it may have ended
		targets, _ := p.FileDescriptorTargets()
		for _, target := range targets {
			owners[target] = fmt.Sprintf("%s/%d", validText(name), p.PID)
		}
	}
	return owners, nil
}

// socketState names one of the kernel's TCP states, which it uses for UDP too.
func socketState(number uint64) string {
	names := []string{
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
	if number >= uint64(len(names)) {
		return ""
	}
	return names[number]
}
