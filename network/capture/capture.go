// Package capture writes a link's packets as a pcap file, for "keelson capture".
package capture

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/mdlayher/packet"
	"golang.org/x/sys/unix"
)

// These are values of the pcap format.
const (
	pcapMagic   = 0xa1b2c3d4
	pcapVersion = 4<<16 | 2 // 2.4, as two little-endian numbers
	// snapLength is the most that is kept of one packet.
	snapLength = 1 << 18
	// The link type says what a packet begins with.
	linkTypeEthernet = 1
	linkTypeRawIP    = 101
)

// Run captures packets until ctx ends, or until it has count of them. A count of 0 means no limit.
// It writes each packet to out in one call.
func Run(ctx context.Context, link *net.Interface, filter Filter, count int, out io.Writer) error {
	conn, err := packet.Listen(link, packet.Raw, unix.ETH_P_ALL, nil)
	if err != nil {
		return fmt.Errorf("listen on %s: %w", link.Name, err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	err = copyPackets(out, conn, linkTypeOf(link), filter, count)
	if ctx.Err() != nil {
		return nil // that is how a capture ends
	}
	return err
}

func linkTypeOf(link *net.Interface) uint32 {
	isTunnel := len(link.HardwareAddr) == 0 && link.Flags&net.FlagLoopback == 0
	if isTunnel {
		return linkTypeRawIP
	}
	return linkTypeEthernet
}

type packetReader interface {
	ReadFrom(buf []byte) (int, net.Addr, error)
}

func copyPackets(out io.Writer, in packetReader, linkType uint32, filter Filter, count int) error {
	if err := writeRecord(out, nil, pcapMagic, pcapVersion, 0, 0, snapLength, linkType); err != nil {
		return err
	}
	buf := make([]byte, snapLength)
	for written := 0; count == 0 || written < count; {
		n, _, err := in.ReadFrom(buf)
		if err != nil {
			return err
		}
		now := time.Now()
		ip := buf[:n]
		if linkType == linkTypeEthernet {
			ip = ipPacketIn(ip)
		}
		if !filter.matches(ip) {
			continue
		}
		seconds, microseconds := uint32(now.Unix()), uint32(now.Nanosecond()/1000)
		if err := writeRecord(out, buf[:n], seconds, microseconds, uint32(n), uint32(n)); err != nil {
			return err
		}
		written++
	}
	return nil
}

// writeRecord writes the fields of a header and then data, in one call.
func writeRecord(out io.Writer, data []byte, header ...uint32) error {
	var record []byte
	for _, field := range header {
		record = binary.LittleEndian.AppendUint32(record, field)
	}
	_, err := out.Write(append(record, data...))
	return err
}
