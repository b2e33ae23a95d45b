// Scribe keeps numbered records in a volume, and asks other scribes to do the same. Package faults drives it.
//
//	POST /ask/SERVICE/TEXT  has the scribe behind that Service append TEXT, and passes its answer on
//	POST /append/TEXT       appends the line "NUMBER TEXT", and answers with the number once that is synced
//	GET  /records           returns the file
//	GET  /resolve/NAME      looks a name up
package main

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
)

const path = "/volume/records"

type journal struct {
	mu    sync.Mutex
	file  *os.File
	count int
}

// open drops a last line that a power cut has torn, which nobody was told of.
func open() (*journal, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(file)
	if err != nil {
		return nil, err
	}
	if err := file.Truncate(int64(bytes.LastIndexByte(text, '\n') + 1)); err != nil {
		return nil, err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return &journal{file: file, count: bytes.Count(text, []byte("\n"))}, dir.Sync()
}

// append ends the program if it fails, since it cannot know what the file then holds.
func (b *journal) append(w http.ResponseWriter, r *http.Request) {
	b.mu.Lock()
	b.count++
	number := b.count
	if _, err := fmt.Fprintln(b.file, number, r.PathValue("text")); err != nil {
		log.Fatal(err)
	}
	if err := b.file.Sync(); err != nil {
		log.Fatal(err)
	}
	b.mu.Unlock()
	fmt.Fprint(w, number)
}

// ask looks the name up and connects anew each time, so that every call needs DNS and the Service's rules.
func ask(w http.ResponseWriter, r *http.Request) {
	url := "http://" + r.PathValue("service") + "/append/" + r.PathValue("text")
	request, err := http.NewRequestWithContext(r.Context(), http.MethodPost, url, nil)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	w.WriteHeader(response.StatusCode)
	fmt.Fprintf(w, "%s", answer)
}

func resolve(w http.ResponseWriter, r *http.Request) {
	if _, err := net.DefaultResolver.LookupHost(r.Context(), r.PathValue("name")); err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
	}
}

func main() {
	b, err := open()
	if err != nil {
		log.Fatal(err)
	}
	http.HandleFunc("POST /ask/{service}/{text}", ask)
	http.HandleFunc("POST /append/{text}", b.append)
	http.HandleFunc("GET /records", func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, path) })
	http.HandleFunc("GET /resolve/{name}", resolve)
	log.Fatal(http.ListenAndServe(":8080", nil))
}
