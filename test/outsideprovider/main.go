// Command outsideprovider is a provider of machines that knows only the contract in docs/fleet-providers.md, and nothing of atoll's code.
// Its machines come from a rack: a web server that makes one for PUT /NAME with a key, and answers GET and DELETE.
package main

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"slices"
	"time"
)

const (
	provider, finalizer = "rack", "rack.atoll.test/machine"
	account             = "/var/run/secrets/kubernetes.io/serviceaccount/"
)

type report struct {
	State              string `json:"state"`
	Address            string `json:"address"`
	User               string `json:"user"`
	ObservedGeneration int    `json:"observedGeneration"`
}

type machine struct {
	Metadata struct {
		Name, Namespace, ResourceVersion, DeletionTimestamp string
		Generation                                          int
		Finalizers                                          []string
	}
	Spec struct {
		Provider string
		Settings struct{ URL string }
	}
	Status struct {
		Orders struct {
			Create                  bool
			AuthorizedKey, Disposal string
		}
		Infrastructure report
	}
}

var client = &http.Client{Timeout: time.Minute}

func send(method, url string, body []byte, header http.Header) (int, []byte, error) {
	request, err := http.NewRequest(method, url, bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	request.Header = header
	response, err := client.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s %s: %s: %s", method, url, response.Status, answer)
	}
	return response.StatusCode, answer, err
}

func api(method, path string, body []byte) ([]byte, error) {
	token, _ := os.ReadFile(account + "token")
	_, answer, err := send(method, "https://"+os.Getenv("KUBERNETES_SERVICE_HOST")+"/apis/fleet.atoll.dev/v1alpha1/"+path, body,
		http.Header{"Authorization": {"Bearer " + string(token)}, "Content-Type": {"application/merge-patch+json"}})
	return answer, err
}

func (m machine) path() string {
	return "namespaces/" + m.Metadata.Namespace + "/machines/" + m.Metadata.Name
}

func (m machine) setFinalizers(all []string) error {
	list, _ := json.Marshal(all)
	_, err := api(http.MethodPatch, m.path(), fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q,"finalizers":%s}}`, m.Metadata.ResourceVersion, list))
	return err
}

func (m machine) serve() error {
	meta, orders, slot := m.Metadata, m.Status.Orders, m.Spec.Settings.URL+"/"+m.Metadata.Name
	switch deleted, held := meta.DeletionTimestamp != "", slices.Contains(meta.Finalizers, finalizer); {
	case !deleted && !held:
		return m.setFinalizers(append(meta.Finalizers, finalizer))
	case deleted && orders.Disposal != "":
		if orders.Disposal == "Destroy" {
			if _, _, err := send(http.MethodDelete, slot, nil, http.Header{}); err != nil {
				return err
			}
		}
		return m.setFinalizers(slices.DeleteFunc(meta.Finalizers, func(f string) bool { return f == finalizer }))
	}
	now := report{State: "Running", User: "root", ObservedGeneration: meta.Generation}
	status, address, err := send(http.MethodGet, slot, nil, http.Header{})
	switch was := m.Status.Infrastructure; {
	case status != http.StatusNotFound:
	case was.Address != "":
		now.State, address, err = "Lost", []byte(was.Address), nil
	case orders.Create:
		_, address, err = send(http.MethodPut, slot, []byte(orders.AuthorizedKey), http.Header{})
	default:
		now.State, address, err = "Pending", nil, nil
	}
	if now.Address = string(address); err != nil || now == m.Status.Infrastructure {
		return err
	}
	text, _ := json.Marshal(now)
	_, err = api(http.MethodPatch, m.path()+"/status", fmt.Appendf(nil, `{"status":{"infrastructure":%s}}`, text))
	return err
}

func main() {
	roots := x509.NewCertPool()
	ca, _ := os.ReadFile(account + "ca.crt")
	roots.AppendCertsFromPEM(ca)
	client.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	for range time.Tick(time.Second) {
		var list struct{ Items []machine }
		answer, err := api(http.MethodGet, "machines", nil)
		if err == nil {
			err = json.Unmarshal(answer, &list)
		}
		for _, m := range list.Items {
			if m.Spec.Provider == provider && err == nil {
				err = m.serve()
			}
		}
		if err != nil {
			log.Print(err)
		}
	}
}
