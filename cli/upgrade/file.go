package upgrade

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/keelson-os/keelson/api/kernelargs"
	"github.com/keelson-os/keelson/cli/infile"
	"github.com/keelson-os/keelson/cli/outfile"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/image/signing"
	"github.com/keelson-os/keelson/image/update"
)

// An updateFile is the user's update, from which each node gets one that is signed with its own kernel arguments.
type updateFile struct {
	*os.File
	// to has no arguments yet.
	to target
	// signed and arguments are about the file as it is.
	signed    bool
	arguments []string
	// key is the home's image key, unless cannotSign says why the file cannot be signed anew.
	key        signing.Key
	cannotSign error
	// lastCopy is the last signed copy, which has lastArguments. Most nodes have the same ones as the node before.
	lastCopy      *os.File
	lastArguments []string
}

// openUpdate checks all of an update file. It refuses an unsigned one that the home cannot sign.
func openUpdate(home state.Home, path string) (*updateFile, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	f := &updateFile{File: file}
	if err := f.read(home); err != nil {
		file.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return f, nil
}

func (f *updateFile) read(home state.Home) error {
	u, err := update.Open(f.File)
	if err != nil {
		return err
	}
	f.to = target{Release: u.Release, root: u.Root.String()}
	f.signed, f.arguments = u.Signed(), u.Arguments
	f.key, f.cannotSign = keyFor(home, u)
	if !f.signed && f.cannotSign != nil {
		return fmt.Errorf(`it is not signed, and %w; run "keelson sign" in the home that has the key`, f.cannotSign)
	}
	return u.CopyRoot(io.Discard)
}

// keyFor returns the home's image key, unless another has signed the update. Nodes refuse such a file, and having
// other arguments must not get it past them.
func keyFor(home state.Home, u *update.Reader) (signing.Key, error) {
	key, err := home.ImageKey()
	if errors.Is(err, fs.ErrNotExist) {
		return key, errors.New("this home has no image key")
	}
	if err == nil && u.Signed() && u.Verify(state.PublicImageKey(key.PrivateKey)) != nil {
		return key, errors.New("this home's image key has not signed it")
	}
	return key, err
}

func (f *updateFile) Close() error {
	if f.lastCopy != nil {
		f.lastCopy.Close()
	}
	return f.File.Close()
}

func (f *updateFile) fits(arguments []string) bool {
	return f.signed && slices.Equal(f.arguments, arguments)
}

// checkFor returns an error unless the node can be given an update with these arguments.
func (f *updateFile) checkFor(node string, arguments []string) error {
	if f.fits(arguments) {
		return nil
	}
	if f.cannotSign != nil {
		const format = `its kernel arguments are to be %s, but the file is signed with %s, and %w; ` +
			`ask for the result of "keelson sign FILE --node %s", and install that with --node`
		return fmt.Errorf(format, kernelargs.Text(arguments), kernelargs.Text(f.arguments), f.cannotSign, node)
	}
	return kernelargs.CheckAll(arguments)
}

// signedWith returns the file itself, or else a temporary copy that is signed with the home's image key. The reader
// works until the next call.
func (f *updateFile) signedWith(arguments []string) (io.Reader, error) {
	if f.fits(arguments) {
		return infile.FromStart(f.File), nil
	}
	if f.lastCopy != nil && slices.Equal(f.lastArguments, arguments) {
		return infile.FromStart(f.lastCopy), nil
	}
	signed, err := outfile.Nameless()
	if err != nil {
		return nil, err
	}
	if err := f.sign(signed, arguments); err != nil {
		signed.Close()
		return nil, fmt.Errorf("%s: %w", f.Name(), err)
	}
	if f.lastCopy != nil {
		f.lastCopy.Close()
	}
	f.lastCopy, f.lastArguments = signed, arguments
	return infile.FromStart(signed), nil
}

func (f *updateFile) sign(out io.Writer, arguments []string) error {
	u, err := update.Open(infile.FromStart(f.File))
	if err != nil {
		return err
	}
	if u.Root.String() != f.to.root {
		return errors.New("it has changed since the upgrade began")
	}
	if err := u.SetArguments(arguments); err != nil {
		return err
	}
	return u.Sign(out, f.key)
}
