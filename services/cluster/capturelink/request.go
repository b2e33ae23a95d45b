package capturelink

import (
	"crypto/sha256"
	"fmt"
	"io"
	"slices"
)

// WriteRequest sends a request.
func WriteRequest(out io.Writer, r Request) error {
	if err := r.check(); err != nil {
		return err
	}
	w := &frameWriter{out: out}
	var payload []byte
	for _, v := range r.Volumes {
		if err := writeJSON(w, kindVolume, v); err != nil {
			return err
		}
		for sums := range slices.Chunk(v.Stored, maxPayload/sha256.Size) {
			payload = payload[:0]
			for _, sum := range sums {
				payload = append(payload, sum[:]...)
			}
			if err := w.write(kindStored, payload); err != nil {
				return err
			}
		}
	}
	return writeJSON(w, kindRequest, r)
}

// ReadRequest receives a request, and reads nothing beyond it. Its window is at least 1.
func ReadRequest(in io.Reader) (Request, error) {
	frames := frameReader{in: in}
	var volumes []Volume
	for {
		kind, payload, err := frames.next()
		if err != nil {
			return Request{}, err
		}
		switch {
		case kind == kindVolume && len(volumes) < MaxVolumes:
			v, err := decode[Volume](payload)
			if err != nil {
				return Request{}, err
			}
			volumes = append(volumes, v)
		case kind == kindStored && len(volumes) > 0:
			if err := volumes[len(volumes)-1].addStored(payload); err != nil {
				return Request{}, err
			}
		case kind == kindRequest:
			r, err := decode[Request](payload)
			if err != nil {
				return Request{}, err
			}
			r.Volumes, r.Window = volumes, r.window()
			return r, r.check()
		default:
			return Request{}, unexpected(kind)
		}
	}
}

func (v *Volume) addStored(sums []byte) error {
	if len(sums)%sha256.Size != 0 || len(v.Stored)+len(sums)/sha256.Size > MaxPacks {
		return fmt.Errorf("the list of the packs of %.100q is malformed, or too long", v.Name)
	}
	for sum := range slices.Chunk(sums, sha256.Size) {
		v.Stored = append(v.Stored, [sha256.Size]byte(sum))
	}
	return nil
}

func (r Request) check() error {
	if len(r.Volumes) > MaxVolumes {
		return fmt.Errorf("a node's backup may have %d volumes, and this has %d", MaxVolumes, len(r.Volumes))
	}
	named := map[string]bool{}
	for _, v := range r.Volumes {
		if named[v.Name] {
			return fmt.Errorf("the volume %.100q is asked for twice", v.Name)
		}
		named[v.Name] = true
		if len(v.Stored) > MaxPacks {
			return fmt.Errorf("the volume %.100q has more than %d packs", v.Name, MaxPacks)
		}
	}
	return nil
}
