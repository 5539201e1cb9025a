// Command probe is the workload of the end-to-end tests. It looks at the network from inside a pod on request.
//
//	GET /hostname      its host name
//	GET /client        the caller's address
//	GET /get?url=U     the status and body of U
//	GET /lookup?name=N the addresses of N
//	GET /reach?to=T    "open" or "closed", for a T such as tcp/192.0.2.1:80 or udp/[2001:db8::1]:8080
//	GET /first         the same for each target of -first, as it was when the probe started
//
// It echoes UDP on the port where it serves.
// With a certificate in /tls it is also an admission webhook that refuses everything.
package main

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"time"
)

const timeout = 3 * time.Second

func main() {
	listen := flag.String("listen", ":8080", "where to serve")
	say := flag.String("say", "", "print this and exit")
	umask := flag.Int("umask", -1, "set this umask, and become the program in the arguments")
	first := flag.String("first", "", "try these targets, separated by spaces, before anything else")
	flag.Parse()
	if *umask >= 0 {
		syscall.Umask(*umask)
		log.Fatal(syscall.Exec(flag.Arg(0), flag.Args(), os.Environ()))
	}
	if *say != "" {
		fmt.Println(*say)
		return
	}
	atStart := reachAll(strings.Fields(*first))
	http.HandleFunc("/first", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, atStart) })
	http.HandleFunc("/reach", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, reach(r.FormValue("to"))) })
	go echo(*listen)
	hostname, _ := os.Hostname()
	http.HandleFunc("/hostname", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, hostname) })
	http.HandleFunc("/client", func(w http.ResponseWriter, r *http.Request) {
		host, _, _ := net.SplitHostPort(r.RemoteAddr)
		fmt.Fprint(w, host)
	})
	http.HandleFunc("/get", answer(get))
	http.HandleFunc("/lookup", answer(lookup))
	http.HandleFunc("/admit", admit)
	if _, err := os.Stat("/tls/tls.crt"); err == nil {
		go func() { log.Fatal(http.ListenAndServeTLS(":8443", "/tls/tls.crt", "/tls/tls.key", nil)) }()
	}
	fmt.Println("probe started on", hostname)
	log.Fatal(http.ListenAndServe(*listen, nil))
}

// answer sends an error with status 200 too, so that the API server's proxy passes it on as it is.
func answer(ask func(context.Context, *http.Request) (string, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), timeout)
		defer cancel()
		result, err := ask(ctx, r)
		if err != nil {
			result = "error: " + err.Error()
		}
		fmt.Fprint(w, result)
	}
}

func get(ctx context.Context, r *http.Request) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.FormValue("url"), nil)
	if err != nil {
		return "", err
	}
	// It tells whether a server can be reached, and sends it no secret.
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return fmt.Sprintf("%d %s", response.StatusCode, body), err
}

func lookup(ctx context.Context, r *http.Request) (string, error) {
	addrs, err := net.DefaultResolver.LookupHost(ctx, r.FormValue("name"))
	return strings.Join(addrs, " "), err
}

func admit(w http.ResponseWriter, r *http.Request) {
	var review struct{ Request struct{ UID string } }
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":%q,"allowed":false,"status":{"message":"the probe says no"}}}`,
		review.Request.UID)
}
