package main

import (
	"errors"
	"log"
	"net"
	"os"
	"strings"
	"sync"
	"time"
)

// Too short for TCP to try again, so "open" means that the first packet passed.
const reachLimit = 900 * time.Millisecond

// reach takes only silence for closed, so that a refusal or a wrong address does not pass for a policy.
func reach(target string) string {
	network, address, _ := strings.Cut(target, "/")
	conn, err := net.DialTimeout(network, address, reachLimit)
	if err == nil {
		defer conn.Close()
	}
	if err == nil && network == "udp" {
		_, writeErr := conn.Write([]byte{0})
		deadlineErr := conn.SetDeadline(time.Now().Add(reachLimit))
		_, err = conn.Read(make([]byte, 1))
		err = errors.Join(err, writeErr, deadlineErr)
	}
	switch {
	case err == nil:
		return "open"
	case os.IsTimeout(err) || errors.Is(err, os.ErrDeadlineExceeded):
		return "closed"
	}
	return "error: " + err.Error()
}

func reachAll(targets []string) string {
	results := make([]string, len(targets))
	var trying sync.WaitGroup
	for i, target := range targets {
		trying.Go(func() { results[i] = reach(target) })
	}
	trying.Wait()
	return strings.Join(results, " ")
}

func echo(address string) {
	conn, err := net.ListenPacket("udp", address)
	for buffer := make([]byte, 1500); err == nil; {
		var n int
		var from net.Addr
		if n, from, err = conn.ReadFrom(buffer); err == nil {
			_, _ = conn.WriteTo(buffer[:n], from)
		}
	}
	log.Println("no UDP echo:", err)
}
