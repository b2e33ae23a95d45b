package example

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
)

func save() error { return nil }

func wrap(err error) error { return err }

func refused(err error, errs []error) {
	_ = errors.Join(save(), os.RemoveAll("data"))       // want `os.RemoveAll runs even if`
	_ = errors.Join(err, os.RemoveAll("data"))          // want `os.RemoveAll runs even if`
	_ = errors.Join(save(), wrap(os.RemoveAll("data"))) // want `os.RemoveAll runs even if`
	_ = cmp.Or(err, save())                             // want `save runs even if`
	_ = []error{save(), os.RemoveAll("data")}           // want `os.RemoveAll runs even if`
	_ = append(errs, save(), os.RemoveAll("data"))      // want `os.RemoveAll runs even if`
	if err != nil {
		_ = errors.Join(err, save(), os.RemoveAll("data")) // want `save runs even if`
		_ = errors.Join(errs[0], os.RemoveAll("data"))     // want `os.RemoveAll runs even if`
	} else {
		_ = errors.Join(err, os.RemoveAll("data")) // want `os.RemoveAll runs even if`
	}
	defer func() {
		_ = errors.Join(save(), os.RemoveAll("data")) // want `os.RemoveAll runs even if`
	}()
}

func allowed(ctx context.Context, f *os.File, err, other error, errs []error) {
	_ = errors.Join(err, other, errors.New("and"), wrap(other), ctx.Err(), context.Cause(ctx))
	_ = errors.Join(save(), f.Close())
	_ = errors.Join(fmt.Errorf("write: %w", err), os.Remove("half"))
	_ = cmp.Or(os.Getenv("A"), os.Getenv("B"))
	_ = append(errs, save())
	if err != nil {
		_ = errors.Join(wrap(err), os.Remove("half"))
	}
	defer func() { err = errors.Join(err, os.Remove("scratch")) }()
}
