package installerimage

import "github.com/keelson-os/keelson/image/uki"

// WithArguments returns the image with these kernel arguments, in the place of any that were added before. Its kernel
// image is then unsigned. An installer that is made from it starts with them too.
func (i Image) WithArguments(arguments []string) (Image, error) {
	kernel, err := uki.WithArguments(i.Kernel, arguments)
	if err != nil {
		return Image{}, err
	}
	i.Kernel = kernel
	return i, nil
}
