package platform

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"time"

	"github.com/keelson-os/keelson/api/seed"
)

const (
	// metadataURL is where every cloud here has its metadata service.
	metadataURL = "http://169.254.169.254"
	// patience is how long a request may take, unless its context has a deadline.
	patience = 15 * time.Second
	// maxAnswer leaves room for the largest seed, in base64.
	maxAnswer = 2 * seed.MaxSize
)

// A request goes to a metadata service.
type request struct {
	// method is GET if empty.
	method string
	url    string
	header map[string]string
	body   io.Reader
}

// A StatusError is an answer that reports no success. That of 404 is an [fs.ErrNotExist].
type StatusError struct {
	URL  string
	Code int
}

func (e StatusError) Error() string {
	return fmt.Sprintf("%s answers %d %s", e.URL, e.Code, http.StatusText(e.Code))
}

// Is is for [errors.Is].
func (e StatusError) Is(target error) bool {
	return target == fs.ErrNotExist && e.Code == http.StatusNotFound
}

// ask sends a request once, and returns the body and the header of the answer.
func (m Machine) ask(ctx context.Context, r request) ([]byte, http.Header, error) {
	if _, limited := ctx.Deadline(); !limited {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	question, err := http.NewRequestWithContext(ctx, r.method, r.url, r.body)
	if err != nil {
		return nil, nil, err
	}
	for name, value := range r.header {
		question.Header.Set(name, value)
	}
	answer, err := m.HTTP.Do(question)
	if err != nil {
		return nil, nil, err
	}
	defer answer.Body.Close()
	if answer.StatusCode/100 != 2 {
		return nil, nil, StatusError{URL: r.url, Code: answer.StatusCode}
	}
	body, err := io.ReadAll(io.LimitReader(answer.Body, maxAnswer+1))
	if err != nil {
		return nil, nil, fmt.Errorf("read %s: %w", r.url, err)
	}
	if len(body) > maxAnswer {
		return nil, nil, fmt.Errorf("%s answers with more than %d bytes", r.url, maxAnswer)
	}
	return body, answer.Header, nil
}
