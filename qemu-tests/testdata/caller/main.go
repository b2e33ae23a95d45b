// Caller asks the apiserver every second, over a new connection. Like many clients, it reads its token anew and its CA
// only once.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"time"
)

const dir = "/var/run/secrets/kubernetes.io/serviceaccount/"

func main() {
	cas := x509.NewCertPool()
	caBundle, _ := os.ReadFile(dir + "ca.crt")
	cas.AppendCertsFromPEM(caBundle)
	client := http.Client{
		Timeout:   20 * time.Second,
		Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: cas}},
	}
	for range time.Tick(time.Second) {
		token, _ := os.ReadFile(dir + "token")
		request, _ := http.NewRequest(http.MethodGet, "https://"+os.Getenv("KUBERNETES_SERVICE_HOST")+"/api", nil)
		request.Header.Set("Authorization", "Bearer "+string(token))
		if response, err := client.Do(request); err != nil {
			fmt.Println(err)
		} else {
			response.Body.Close()
			fmt.Println(response.Status)
		}
	}
}
