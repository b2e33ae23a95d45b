package capturelink

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/keelson-os/keelson/storage/packs"
)

// Call sends a request, and hands what comes back to a receiver. It returns nil only if every volume has had a result.
// Results that came before an error still hold. It trusts nothing that the node sends.
//
// When it returns, it has closed the connection, and no call of the receiver is running.
func Call(ctx context.Context, conn io.ReadWriteCloser, r Request, receiver Receiver) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer conn.Close()
	context.AfterFunc(ctx, func() { conn.Close() })
	c := &call{
		receiver: receiver,
		fail:     fail,
		frames:   frameReader{in: conn},
		acks:     frameWriter{out: conn},
		open:     map[string]bool{},
		buffers:  make(chan []byte, r.window()),
	}
	for _, v := range r.Volumes {
		c.open[v.Name] = true
	}
	for range r.window() {
		c.buffers <- nil
	}
	err := WriteRequest(conn, r)
	if err == nil {
		err = c.receive(ctx)
	}
	if ctx.Err() != nil && err != nil { // That is why the connection broke.
		err = context.Cause(ctx)
	}
	fail(err)
	c.storing.Wait()
	return err
}

// A call is the controller's side of one capture.
type call struct {
	receiver Receiver
	fail     context.CancelCauseFunc
	frames   frameReader
	// open has the volumes that have had no result yet.
	open map[string]bool
	// buffers has one for each pack that the node may send now.
	buffers chan []byte
	storing sync.WaitGroup

	// pack is as much as has come of the pack that header announced. number counts the packs before it.
	header packHeader
	pack   []byte
	number uint64
	// uses are the packs of the next result.
	uses []packs.Info

	acking sync.Mutex
	acks   frameWriter
}

func (c *call) receive(ctx context.Context) error {
	for {
		kind, payload, err := c.frames.next()
		if err != nil {
			return err
		}
		inPack := c.header.Size > 0
		switch {
		case kind == kindEnd:
			return c.end(payload)
		case kind == kindData && inPack:
			err = c.addData(ctx, payload)
		case inPack:
			err = unexpected(kind)
		case kind == kindPack:
			err = c.beginPack(payload)
		case kind == kindProgress:
			err = c.progress(payload)
		case kind == kindUses:
			err = c.addUses(payload)
		case kind == kindResult:
			err = c.result(payload)
		default:
			err = unexpected(kind)
		}
		if err != nil {
			return err
		}
	}
}

func (c *call) checkOpen(volume string) error {
	if !c.open[volume] {
		return fmt.Errorf("the node sent the volume %.100q, which is not wanted of it", volume)
	}
	return nil
}

func (c *call) beginPack(payload []byte) error {
	header, err := decode[packHeader](payload)
	if err != nil {
		return err
	}
	if err := c.checkOpen(header.Volume); err != nil {
		return err
	}
	if header.Size <= 0 || header.Size > packs.MaxSize {
		return fmt.Errorf("the node sent a pack of %d bytes", header.Size)
	}
	select {
	case c.pack = <-c.buffers:
	default:
		return errors.New("the node sent more packs at once than it may")
	}
	if cap(c.pack) < header.Size { // A small backup gets a small buffer, and any other does not grow step by step.
		c.pack = make([]byte, 0, min(4*header.Size, packs.MaxSize))
	}
	c.header = header
	return nil
}

func (c *call) addData(ctx context.Context, payload []byte) error {
	if len(c.pack)+len(payload) > c.header.Size {
		return errors.New("the node sent a pack that is longer than it said")
	}
	c.pack = append(c.pack, payload...)
	if len(c.pack) < c.header.Size {
		return nil
	}
	volume, pack, number := c.header.Volume, c.pack, c.number
	c.header, c.pack, c.number = packHeader{}, nil, number+1
	c.storing.Go(func() {
		defer func() {
			if p := recover(); p != nil { // It would end PID 1.
				c.fail(fmt.Errorf("store a pack: panic: %v", p))
			}
		}()
		if err := c.store(ctx, volume, pack, number); err != nil {
			c.fail(err)
		}
	})
	return nil
}

func (c *call) store(ctx context.Context, volume string, pack []byte, number uint64) error {
	if err := c.receiver.Pack(ctx, volume, pack); err != nil {
		return err
	}
	c.buffers <- pack[:0]
	c.acking.Lock()
	defer c.acking.Unlock()
	// If this fails so does the next read, and the node may have said why before it went.
	_ = c.acks.write(kindAck, binary.BigEndian.AppendUint64(nil, number))
	return nil
}

func (c *call) progress(payload []byte) error {
	p, err := decode[Progress](payload)
	if err != nil {
		return err
	}
	switch {
	case p.Waiting:
		c.receiver.Progress(Progress{Waiting: true})
	case c.open[p.Volume] && p.Files >= 0 && p.Bytes >= 0:
		c.receiver.Progress(p)
	}
	return nil
}

func (c *call) addUses(payload []byte) error {
	if len(payload)%infoSize != 0 || len(c.uses)+len(payload)/infoSize > MaxPacks {
		return fmt.Errorf("the node sent a list of packs that is malformed, or has more than %d", MaxPacks)
	}
	for encoded := range slices.Chunk(payload, infoSize) {
		info := parseInfo(encoded)
		if info.Size <= 0 || info.Size > packs.MaxSize {
			return fmt.Errorf("the node named a pack of %d bytes", info.Size)
		}
		c.uses = append(c.uses, info)
	}
	return nil
}

func (c *call) result(payload []byte) error {
	r, err := decode[Result](payload)
	if err != nil {
		return err
	}
	if err := c.checkOpen(r.Volume); err != nil {
		return err
	}
	delete(c.open, r.Volume)
	r.Packs, c.uses = c.uses, nil
	switch {
	case r.Skipped:
		r = Result{Volume: r.Volume, Skipped: true}
	case r.Error != "":
		r = Result{Volume: r.Volume, Group: r.Group, Overran: r.Overran, Error: line(r.Error)}
	case len(r.Root) == 0 || len(r.Root) > packs.MaxRoot || min(r.Files, r.Bytes, int64(r.Paused)) < 0:
		return fmt.Errorf("the node sent a malformed result for the volume %s", r.Volume)
	}
	return c.receiver.Result(r)
}

func (c *call) end(payload []byte) error {
	e, err := decode[ending](payload)
	switch {
	case err != nil:
		return err
	case e.Error != "":
		return errors.New(line(e.Error))
	case len(c.open) > 0:
		return fmt.Errorf("the node has left out the volume %s", slices.Min(slices.Collect(maps.Keys(c.open))))
	}
	return nil
}
