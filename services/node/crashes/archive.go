package crashes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/base/atomicfile"
)

// maxKept is how many crashes are stored. It is about as many as the log of a service has room for.
const maxKept = 5

var format = atomicfile.Format[Crash]{Name: "keelson-crash", Version: 1}

// An archive is a directory with a file for each crash. The files are numbered as they are saved, since clocks can go
// back.
type archive string

func fileName(number int) string { return fmt.Sprintf("%09d.json", number) }

func (a archive) path(number int) string { return filepath.Join(string(a), fileName(number)) }

// numbers returns the numbers of its files, the oldest first.
func (a archive) numbers() (numbers []int, err error) {
	files, err := os.ReadDir(string(a))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, file := range files {
		var number int
		if _, err := fmt.Sscanf(file.Name(), "%d", &number); err == nil && file.Name() == fileName(number) {
			numbers = append(numbers, number)
		}
	}
	return numbers, err
}

// load returns the crashes that it can read, the oldest first, and why it could not read the others.
func (a archive) load() (crashes []Crash, err error) {
	numbers, err := a.numbers()
	errs := []error{err}
	for _, number := range numbers {
		c, err := format.Load(a.path(number))
		if err != nil {
			errs = append(errs, err)
			continue
		}
		crashes = append(crashes, c)
	}
	return crashes, errors.Join(errs...)
}

// add saves a crash, and then deletes the oldest ones beyond the limit.
func (a archive) add(c Crash) error {
	numbers, err := a.numbers()
	if err != nil {
		return err
	}
	next := 1
	if len(numbers) > 0 {
		next = numbers[len(numbers)-1] + 1
	}
	if err := format.Save(a.path(next), c); err != nil {
		return err
	}
	surplus := max(len(numbers)+1-maxKept, 0)
	for _, number := range numbers[:surplus] {
		if err := os.Remove(a.path(number)); err != nil {
			return err
		}
	}
	return nil
}
