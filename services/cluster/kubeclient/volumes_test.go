package kubeclient

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"
)

func serve(t *testing.T, handler http.HandlerFunc) *Client {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return &Client{baseURL: server.URL, client: server.Client()}
}

func TestEveryPageOfClaimsAndVolumesIsVisited(t *testing.T) {
	api := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == claimsPath:
			fmt.Fprintln(w, `{"metadata": {"resourceVersion": "7"}, "items": [{"metadata": {"name": "claim"}}]}`)
		case r.URL.Query().Get("continue") == "":
			fmt.Fprintln(w, `{"metadata": {"continue": "p+2"}, "items": [{"metadata": {"name": "a"}}]}`)
		case r.URL.Query().Get("continue") == "p+2":
			fmt.Fprintln(w, `{"metadata": {"resourceVersion": "8"}, "items": [{"metadata": {"name": "b"}}]}`)
		}
	})
	var names []string
	at, err := api.ListStorage(t.Context(),
		func(c Claim) { names = append(names, c.Metadata.Name) },
		func(v Volume) { names = append(names, v.Metadata.Name) })
	if err != nil || !slices.Equal(names, []string{"claim", "a", "b"}) || at != (Versions{"7", "8"}) {
		t.Errorf("got %v at %v, and the error %v", names, at, err)
	}
}

func TestARefusedListIsNotAnEmptyOne(t *testing.T) {
	for _, status := range []int{http.StatusNotFound, http.StatusForbidden, http.StatusGone} {
		api := serve(t, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "{}", status) })
		if _, err := api.ListStorage(t.Context(), func(Claim) {}, func(Volume) {}); err == nil {
			t.Errorf("%d is no error", status)
		}
	}
}

func TestAWatchOutlastsTheClientsTimeoutAndEndsAtAnEvent(t *testing.T) {
	event := make(chan struct{})
	api := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		if r.URL.Path == volumesPath && r.URL.Query().Get("resourceVersion") == "8" {
			<-event
			fmt.Fprintln(w, `{"type": "ADDED"}`)
			w.(http.Flusher).Flush()
		}
		<-r.Context().Done()
	})
	api.client.Timeout = time.Millisecond
	ended := make(chan error, 1)
	go func() { ended <- api.AwaitStorageChange(t.Context(), Versions{"7", "8"}) }()
	select {
	case err := <-ended:
		t.Errorf("with no event, the watch ended with %v", err)
		close(event)
		return
	case <-time.After(100 * time.Millisecond):
	}
	close(event)
	if err := <-ended; err != nil {
		t.Error(err)
	}
}
