package nodeapi

import (
	"slices"

	"github.com/keelson-os/keelson/api/kernelargs"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/services/node/update"
)

// describeBootFiles warns of boot files that are not as the configuration and the running release have them.
func (s *server) describeBootFiles(r report, state update.State) {
	r.warn(loaderWarnings(s.api.Slots.LoaderProblem())...)
	if settings, ok := s.api.Settings.Peek(s.service); ok {
		r.warn(kernelArgumentWarnings(state, settings.Current().BootArguments)...)
	}
}

// checkIdleSlot returns an error if the release in the idle slot would misread the node's settings.
func (s *server) checkIdleSlot() error {
	settings, ok := s.api.Settings.Peek(s.service)
	state := s.api.Slots.State()
	if !ok || state == nil {
		return nil
	}
	return state.CheckNetwork(settings.Current().Network.Network)
}

func loaderWarnings(problem string) []condition {
	if problem == "" {
		return nil
	}
	return warning(reason.BootLoaderNotUpdated, "the boot loader was not updated: %s", problem)
}

func kernelArgumentWarnings(state update.State, configured []string) []condition {
	if state.OnTrial || slices.Equal(state.Running.Arguments, configured) {
		return nil
	}
	const format = "its kernel arguments are not the configured ones: it has %s, and is to have %s"
	return warning(reason.KernelArgumentsPending, format,
		kernelargs.Text(state.Running.Arguments), kernelargs.Text(configured))
}

// validAll is [valid] for each of a list.
func validAll(texts []string) []string {
	var all []string
	for _, text := range texts {
		all = append(all, valid(text))
	}
	return all
}
