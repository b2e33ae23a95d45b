package servicelist

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/pmezard/go-difflib/difflib"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/cli/conn"
)

const (
	maxSuggestions = 5
	// minSimilarity is how alike two names must be, from 0 to 1, for one to be taken for a slip of the other.
	minSimilarity = 0.7
	// minFragment is the length from which a part of a name is telling.
	minFragment = 3
)

// Suggest replaces a node's answer that it has no service of a name with one that lists the nearest. It returns any
// other failure as it is, and that one too if nothing is near. The others are further names that the call takes.
func Suggest(ctx context.Context, s *conn.Session, name string, failure error, others ...Service) error {
	code := reason.Of(failure)
	// A node of the first release sends no codes.
	if code != reason.UnknownService && (code != "" || status.Code(failure) != codes.NotFound) {
		return failure
	}
	ctx, cancel := context.WithTimeout(ctx, conn.CallTimeout)
	defer cancel()
	services, err := Of(ctx, s)
	if err != nil {
		return failure
	}
	services = append(services, others...)
	if slices.ContainsFunc(services, func(s Service) bool { return s.Name == name }) {
		return failure // something else was not found
	}
	near := nearest(name, services)
	if len(near) == 0 {
		return failure
	}
	width := 0
	for _, service := range near {
		width = max(width, len(service.Name))
	}
	lines := []string{fmt.Sprintf("there is no service %q; the nearest are:", name)}
	for _, service := range near {
		line := fmt.Sprintf("  %-*s  %s", width, service.Name, service.Description)
		lines = append(lines, strings.TrimRight(line, " "))
	}
	lines = append(lines, `"keelson services" lists them all`)
	return reason.UnknownService.New(strings.Join(lines, "\n"))
}

// nearest returns the services that the user may have meant, the likeliest first.
func nearest(name string, services []Service) []Service {
	name = strings.ToLower(name)
	near := slices.DeleteFunc(slices.Clone(services), func(s Service) bool { return likelihood(name, s) == 0 })
	slices.SortStableFunc(near, func(a, b Service) int { return cmp.Compare(likelihood(name, b), likelihood(name, a)) })
	return near[:min(len(near), maxSuggestions)]
}

// likelihood is 0 for a service that is not near. A match of the name ranks above a match of the description.
func likelihood(name string, s Service) float64 {
	// Many descriptions speak of etcd, and a node of the first release sends none.
	if name == "etcd" && s.Name == "consensus" {
		return 3
	}
	alike := similarity(name, s.Name)
	if alike >= minSimilarity || hasFragment(s.Name, name) || hasFragment(name, s.Name) {
		return 1 + alike
	}
	words := strings.FieldsFunc(strings.ToLower(s.Description), func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '-'
	})
	isName := func(word string) bool { return word == name || word == name+"s" || word+"s" == name }
	if slices.ContainsFunc(words, isName) {
		return 1 / float64(len(words)) // the shorter the description, the more the word weighs
	}
	return 0
}

func hasFragment(text, fragment string) bool {
	return len(fragment) >= minFragment && strings.Contains(text, fragment)
}

func similarity(a, b string) float64 {
	return difflib.NewMatcher(strings.Split(a, ""), strings.Split(b, "")).Ratio()
}
