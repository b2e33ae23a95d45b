package crashes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/base/atomicfile"
)

// maxKept is about as many as the log of a service has room for.
const maxKept = 5

var format = atomicfile.Format[Crash]{Name: "keelson-crash", Version: 1}

// A folder holds a file for each crash. They are numbered as they are saved, since clocks can go back.
type folder string

func fileName(number int) string { return fmt.Sprintf("%09d.json", number) }

func (f folder) path(number int) string { return filepath.Join(string(f), fileName(number)) }

// numbers returns those of its files, the oldest first.
func (f folder) numbers() (numbers []int, err error) {
	files, err := os.ReadDir(string(f))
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
func (f folder) load() (crashes []Crash, err error) {
	numbers, err := f.numbers()
	errs := []error{err}
	for _, number := range numbers {
		c, err := format.Load(f.path(number))
		if err != nil {
			errs = append(errs, err)
			continue
		}
		crashes = append(crashes, c)
	}
	return crashes, errors.Join(errs...)
}

// add saves a crash, and then deletes the oldest ones beyond the limit.
func (f folder) add(c Crash) error {
	numbers, err := f.numbers()
	if err != nil {
		return err
	}
	next := 1
	if len(numbers) > 0 {
		next = numbers[len(numbers)-1] + 1
	}
	if err := format.Save(f.path(next), c); err != nil {
		return err
	}
	for _, number := range numbers[:max(len(numbers)+1-maxKept, 0)] {
		if err := os.Remove(f.path(number)); err != nil {
			return err
		}
	}
	return nil
}
