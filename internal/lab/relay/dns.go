package relay

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"
)

const (
	dnsPort = 53
	// dnsPatience leaves time for a second server within a resolver's usual five seconds.
	dnsPatience = 2 * time.Second
)

// DNS answers queries to addr by asking the servers outside in turn. These may be
// on the machine's loopback, as systemd-resolved is, but the lab does not choose them.
func DNS(addr netip.Addr, servers func() []netip.AddrPort, outside Dialer) error {
	address := netip.AddrPortFrom(addr, dnsPort)
	streams, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(address))
	if err != nil {
		return err
	}
	packets, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(address))
	if err != nil {
		return errors.Join(err, streams.Close())
	}
	go TCP(streams, func(netip.AddrPort) (net.Conn, error) { return outside.First(servers(), dnsPatience) })
	go serveQueries(packets, servers, outside)
	return nil
}

func serveQueries(conn *net.UDPConn, servers func() []netip.AddrPort, outside Dialer) {
	data := make([]byte, maxDatagram)
	for {
		n, client, err := conn.ReadFromUDPAddrPort(data)
		if err != nil {
			slog.Error("DNS has stopped", "error", err)
			return
		}
		query := bytes.Clone(data[:n])
		go func() {
			for _, server := range servers() {
				if answer, err := ask(outside, server, query); err == nil {
					_, _ = conn.WriteToUDPAddrPort(answer, client)
					return
				}
			}
		}()
	}
}

func ask(outside Dialer, server netip.AddrPort, query []byte) ([]byte, error) {
	conn, err := outside(context.Background(), "udp", server)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(dnsPatience)); err != nil {
		return nil, err
	}
	if _, err := conn.Write(query); err != nil {
		return nil, err
	}
	answer := make([]byte, maxDatagram)
	n, err := conn.Read(answer)
	return answer[:n], err
}

// MachineNameservers reads the machine's name servers afresh, since a laptop's change as it moves.
func MachineNameservers() []netip.AddrPort {
	conf, err := os.ReadFile("/etc/resolv.conf")
	if err != nil {
		slog.Warn("The machine has no name servers", "error", err)
	}
	return parseNameservers(string(conf))
}

func parseNameservers(conf string) []netip.AddrPort {
	var servers []netip.AddrPort
	for line := range strings.Lines(conf) {
		if fields := strings.Fields(line); len(fields) >= 2 && fields[0] == "nameserver" {
			if addr, err := netip.ParseAddr(fields[1]); err == nil {
				servers = append(servers, netip.AddrPortFrom(addr, dnsPort))
			}
		}
	}
	return servers
}
