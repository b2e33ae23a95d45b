// Package kernelargs reads a kernel's command line, and decides which arguments a signed boot file may have.
//
// Firmware starts a signed boot file, and the TPM then unseals the disks for it. So no argument may have it run
// anything but Keelson's own init and root.
package kernelargs

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// These limit the arguments that are added to an image's own. The kernel cuts its command line off at 2,047 bytes.
const (
	MaxCount = 64
	MaxBytes = 1536
)

// Split returns the arguments of a command line as they are written. A space between double quotes ends none.
func Split(line string) []string {
	quoted := false
	var all []string
	var argument strings.Builder
	for _, b := range []byte(line + " ") {
		if b == '"' {
			quoted = !quoted
		}
		if quoted || !strings.ContainsRune(" \t\n\v\f\r", rune(b)) {
			argument.WriteByte(b)
		} else if argument.Len() > 0 {
			all = append(all, argument.String())
			argument.Reset()
		}
	}
	if argument.Len() > 0 { // its quote is never closed
		all = append(all, strings.TrimSuffix(argument.String(), " "))
	}
	return all
}

// Name returns an argument's name with _ for -, since the kernel takes either for the other.
func Name(argument string) string {
	name, _, _ := strings.Cut(argument, "=")
	return strings.ReplaceAll(name, "-", "_")
}

// Value returns what follows an argument's name, without its quotes.
func Value(argument string) string {
	_, value, _ := strings.Cut(argument, "=")
	return strings.Trim(value, `"`)
}

// CheckSpelling returns an error unless the text is one argument to each of the command line's parsers. That leaves out
// "--", quotes anywhere but round a whole value, and all but ASCII, since the kernel takes the byte 0xA0 for a space.
func CheckSpelling(argument string) error {
	if !regexp.MustCompile(`^[A-Za-z0-9][\w.-]*(=([!#-~]*|"[ !#-~]*"))?$`).MatchString(argument) {
		const format = `%+.100q is not one argument: write NAME, NAME=VALUE or NAME="A VALUE", in ASCII`
		return fmt.Errorf(format, argument)
	}
	return nil
}

// Check returns an error unless a signed boot file may have the argument.
func Check(argument string) error {
	if err := CheckSpelling(argument); err != nil {
		return err
	}
	why := objection(Name(argument), Value(argument))
	if why == "" {
		why = objectionToHidden(argument)
	}
	if why != "" {
		return fmt.Errorf("%.100s is refused: %s", argument, why)
	}
	return nil
}

// CheckAll checks each of the arguments that are to be added to an image, and their size.
func CheckAll(arguments []string) error {
	errs := []error{CheckSize(arguments)}
	for _, argument := range arguments {
		errs = append(errs, Check(argument))
	}
	return errors.Join(errs...)
}

// CheckSize returns an error if the arguments exceed [MaxCount] or [MaxBytes].
func CheckSize(arguments []string) error {
	if size := len(strings.Join(arguments, " ")); len(arguments) > MaxCount || size > MaxBytes {
		const format = "there are %d kernel arguments and module parameters of %d bytes, and the limits are %d and %d"
		return fmt.Errorf(format, len(arguments), size, MaxCount, MaxBytes)
	}
	return nil
}

// Text returns arguments for a message.
func Text(arguments []string) string {
	if len(arguments) == 0 {
		return "none"
	}
	return strings.Join(arguments, " ")
}
