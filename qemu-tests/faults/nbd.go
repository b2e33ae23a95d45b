package faults

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/keelson-os/keelson/cli/localcluster/qemu"
)

// The least of the Network Block Device protocol that QEMU takes.
const (
	fixedNewstyle, hasFlags, sendsFlush       = 1, 1, 4
	optionExportName                          = 1
	optionReplyMagic, unsupported, replyMagic = 0x3e889045565a9, 1<<31 + 1, 0x67446698
	commandRead, commandWrite, commandFlush   = 0, 1, 3
)

// ServeDisks puts a [Disk] under each named machine of the local cluster in a home, which need not have been made yet.
func ServeDisks(t *testing.T, home string, names ...string) map[string]*Disk {
	t.Helper()
	dir, err := os.MkdirTemp("", "disks") //nolint:usetesting // a socket's path must be short
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	t.Setenv(qemu.DiskServers, dir)
	disks := map[string]*Disk{}
	for _, name := range names {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(dir, name+".sock")})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { listener.Close() })
		d := &Disk{path: filepath.Join(home, "local", name, "disk.raw"), flushed: map[int64][]byte{}}
		disks[name] = d
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				// A power cut ends any connection with an error of the socket's.
				if failure, ok := errors.AsType[*os.PathError](d.serve(conn)); ok {
					t.Error(failure)
				}
			}
		}()
	}
	return disks
}

func (d *Disk) serve(conn net.Conn) error {
	d.connected.Lock()
	defer d.connected.Unlock()
	defer conn.Close()
	f, err := os.OpenFile(d.path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	in := bufio.NewReaderSize(conn, 1<<20)
	for err = negotiate(in, conn, size); err == nil; {
		err = d.answer(in, conn, f)
	}
	return err
}

// negotiate refuses all options until the client asks for the disk in the oldest way.
func negotiate(in io.Reader, out io.Writer, size int64) error {
	if _, err := out.Write(append([]byte("NBDMAGICIHAVEOPT"), 0, fixedNewstyle)); err != nil {
		return err
	}
	if _, err := io.CopyN(io.Discard, in, 4); err != nil { // the client's flags
		return err
	}
	for {
		var option struct {
			Magic        uint64
			Kind, Length uint32
		}
		if err := binary.Read(in, binary.BigEndian, &option); err != nil {
			return err
		}
		if _, err := io.CopyN(io.Discard, in, int64(option.Length)); err != nil {
			return err
		}
		if option.Kind == optionExportName {
			return binary.Write(out, binary.BigEndian, struct {
				Size  int64
				Flags uint16
				_     [124]byte
			}{Size: size, Flags: hasFlags | sendsFlush})
		}
		err := binary.Write(out, binary.BigEndian, struct {
			Magic                uint64
			Option, Kind, Length uint32
		}{optionReplyMagic, option.Kind, unsupported, 0})
		if err != nil {
			return err
		}
	}
}

func (d *Disk) answer(in io.Reader, out io.Writer, f *os.File) (err error) {
	var request struct {
		Magic          uint32
		Flags, Command uint16
		Handle         uint64
		Offset         int64
		Length         uint32
	}
	if err := binary.Read(in, binary.BigEndian, &request); err != nil {
		return err
	}
	d.busy.Lock()
	defer d.busy.Unlock()
	reply, data := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, replyMagic<<32),
		request.Handle), make([]byte, request.Length)
	switch request.Command {
	case commandRead:
		_, err = f.ReadAt(data, request.Offset)
		reply = append(reply, data...)
	case commandWrite:
		if _, err = io.ReadFull(in, data); err == nil {
			err = d.write(f, data, request.Offset)
		}
	case commandFlush:
		clear(d.flushed)
	default:
		err = fmt.Errorf("the client has sent the command %d, and so is leaving", request.Command)
	}
	if err == nil {
		_, err = out.Write(reply)
	}
	return err
}
